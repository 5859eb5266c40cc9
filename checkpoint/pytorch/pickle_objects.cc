#include "checkpoint/pytorch/pickle_objects.h"

#include <algorithm>
#include <set>

#include "checkpoint/pytorch/field_reader.h"

namespace lockstep {
namespace {

using Value = PickleObjects::Value;

constexpr size_t kMaxPickledTensors = 100'000;
constexpr size_t kMaxPickledDimensions = 8;
constexpr size_t kMaxPickledNameBytes = 1024;

bool is_size(const Value& value) {
  const auto* number = std::get_if<int64_t>(&value);
  return number && *number >= 0;
}

bool is_name(const Value& value) {
  const auto* text = std::get_if<std::string_view>(&value);
  return text && text->size() <= kMaxPickledNameBytes &&
         std::ranges::all_of(*text, is_printable_ascii);
}

}  // namespace

Result<Value> PickleObjects::global(std::string_view module, std::string_view name) {
  if (module == "collections" && name == "OrderedDict") return Value(Callable::kOrderedDict);
  if (module == "torch._utils") {
    if (name == "_rebuild_tensor_v2") return Value(Callable::kRebuildTensor);
    if (name == "_rebuild_parameter") return Value(Callable::kRebuildParameter);
  }
  if (module == "torch") {
    if (name == "BFloat16Storage") return Value(DType::kBF16);
    if (name == "HalfStorage") return Value(DType::kF16);
    if (name == "FloatStorage") return Value(DType::kF32);
  }
  return invalid(
      "it names {}.{}; only a state_dict of bfloat16, float16 and float32 tensors is read, and "
      "nothing is run",
      shown_name(module), shown_name(name));
}

Value PickleObjects::tuple(std::span<const Value> items) {
  const TupleRef made{tuple_items_.size(), items.size()};
  tuple_items_.insert(tuple_items_.end(), items.begin(), items.end());
  return made;
}

Value PickleObjects::dict() {
  dicts_.emplace_back();
  return DictRef{dicts_.size() - 1};
}

Status PickleObjects::set_items(const Value& dict, std::span<const Value> items) {
  const auto* target = std::get_if<DictRef>(&dict);
  if (!target || items.size() % 2 != 0) return invalid("only a dict takes items, and in pairs");
  std::vector<Value>& own = dicts_[target->index];
  own.insert(own.end(), items.begin(), items.end());
  return {};
}

Result<Value> PickleObjects::storage(const Value& persistent_id) const {
  const std::span<const Value> id = items_of(persistent_id);
  if (id.size() != 5 || !is_name(id[0]) || std::get<std::string_view>(id[0]) != "storage" ||
      !std::holds_alternative<DType>(id[1]) || !is_name(id[2]) || !is_size(id[4])) {
    return invalid("a persistent id must be ('storage', class, key, device, size)");
  }
  return Value(StorageRef{std::get<TupleRef>(persistent_id)});
}

Result<Value> PickleObjects::call(const Value& callable, const Value& arguments) {
  const auto* called = std::get_if<Callable>(&callable);
  if (!called || !std::holds_alternative<TupleRef>(arguments)) {
    return invalid("a call needs a function and a tuple");
  }
  const std::span<const Value> items = items_of(arguments);
  if (*called == Callable::kRebuildTensor) return tensor(items);
  if (*called == Callable::kOrderedDict) {
    if (!items.empty()) return invalid("an OrderedDict must begin empty");
    return dict();
  }
  if (items.size() != 3 || !std::holds_alternative<TensorRef>(items[0])) {
    return invalid("a parameter must be (tensor, requires_grad, hooks)");
  }
  return items[0];
}

Result<std::vector<PickledTensor>> PickleObjects::named_tensors(const Value& root) const {
  const auto* dict = std::get_if<DictRef>(&root);
  if (!dict) return invalid("it is not a state_dict");
  const std::vector<Value>& items = dicts_[dict->index];
  if (items.size() / 2 > kMaxPickledTensors) {
    return invalid("it has {} entries; the limit is {}", items.size() / 2, kMaxPickledTensors);
  }
  std::set<std::string_view> names;
  std::vector<PickledTensor> tensors;
  for (size_t i = 0; i < items.size(); i += 2) {
    if (!is_name(items[i])) {
      return invalid("its keys must be printable ASCII of at most {} bytes", kMaxPickledNameBytes);
    }
    const auto name = std::get<std::string_view>(items[i]);
    const auto* tensor = std::get_if<TensorRef>(&items[i + 1]);
    if (!tensor) {
      return invalid("its entry '{}' is not a tensor; save the model's state_dict alone", name);
    }
    if (!names.insert(name).second) return invalid("it has tensor {} twice", name);
    tensors.push_back(tensors_[tensor->index]);
    tensors.back().name = name;
  }
  return tensors;
}

std::span<const Value> PickleObjects::items_of(const Value& tuple) const {
  const auto* own = std::get_if<TupleRef>(&tuple);
  if (!own) return {};
  return std::span(tuple_items_).subspan(own->first, own->size);
}

Result<std::vector<int64_t>> PickleObjects::sizes_of(const Value& tuple) const {
  const std::span<const Value> items = items_of(tuple);
  if (!std::holds_alternative<TupleRef>(tuple) || items.size() > kMaxPickledDimensions ||
      !std::ranges::all_of(items, is_size)) {
    return invalid("a shape and its strides must be tuples of at most {} sizes",
                   kMaxPickledDimensions);
  }
  std::vector<int64_t> sizes;
  for (const Value& item : items) sizes.push_back(std::get<int64_t>(item));
  return sizes;
}

// A seventh argument would mark the tensor as negated or conjugated.
Result<Value> PickleObjects::tensor(std::span<const Value> arguments) {
  if (arguments.size() != 6 || !std::holds_alternative<StorageRef>(arguments[0]) ||
      !is_size(arguments[1])) {
    return invalid("a tensor must be (storage, offset, shape, strides, requires_grad, hooks)");
  }
  if (tensors_.size() == kMaxPickledTensors) {
    return invalid("it has more than {} tensors, which is the limit", kMaxPickledTensors);
  }
  const std::span<const Value> id = items_of(std::get<StorageRef>(arguments[0]).id);
  PickledTensor made{.storage = std::get<std::string_view>(id[2]),
                     .dtype = std::get<DType>(id[1]),
                     .storage_values = std::get<int64_t>(id[4]),
                     .offset = std::get<int64_t>(arguments[1])};
  LS_ASSIGN(made.shape, sizes_of(arguments[2]));
  LS_ASSIGN(made.strides, sizes_of(arguments[3]));
  if (made.shape.size() != made.strides.size()) return invalid("each dimension needs one stride");
  tensors_.push_back(std::move(made));
  return Value(TensorRef{tensors_.size() - 1});
}

}  // namespace lockstep
