#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"

namespace lockstep {

// A view of a storage, which is an entry of the archive. Several tensors may share one.
struct PickledTensor {
  std::string_view name;
  std::string_view storage;  // its key
  DType dtype = DType::kF32;
  int64_t storage_values = 0;
  int64_t offset = 0;  // in values, as the strides are; none of these numbers is negative
  std::vector<int64_t> shape, strides;
};

// The objects that a state_dict is made of, as plain data. A container's value is an index into
// this, so neither deep nesting nor a cycle makes anything recurse.
class PickleObjects {
 public:
  enum class Callable { kOrderedDict, kRebuildTensor, kRebuildParameter };
  struct Ignored {};  // None, True or False
  struct TupleRef {
    size_t first, size;
  };
  struct DictRef {
    size_t index;
  };
  struct StorageRef {
    TupleRef id;  // already checked
  };
  struct TensorRef {
    size_t index;
  };
  // A DType stands for a class of storage.
  using Value = std::variant<Ignored, int64_t, std::string_view, DType, Callable, TupleRef, DictRef,
                             StorageRef, TensorRef>;

  // Refuses by name all but three callables and three classes of storage.
  static Result<Value> global(std::string_view module, std::string_view name);

  Value tuple(std::span<const Value> items);
  Value dict();
  // `items` are keys and values in turn.
  Status set_items(const Value& dict, std::span<const Value> items);
  Result<Value> storage(const Value& persistent_id) const;
  // Records what the call would make.
  Result<Value> call(const Value& callable, const Value& arguments);

  // Fails unless `root` maps distinct names to tensors.
  Result<std::vector<PickledTensor>> named_tensors(const Value& root) const;

 private:
  // Empty for what is not a tuple. They last until the next tuple is made.
  std::span<const Value> items_of(const Value& tuple) const;
  Result<std::vector<int64_t>> sizes_of(const Value& tuple) const;
  Result<Value> tensor(std::span<const Value> arguments);

  std::vector<Value> tuple_items_;
  std::vector<std::vector<Value>> dicts_;
  std::vector<PickledTensor> tensors_;
};

}  // namespace lockstep
