#include "coordinator/core/whole_tensors.h"

#include <utility>

namespace lockstep {
namespace {

// Takes a manifest's parts, present or not.
class TensorList {
 public:
  template <class... Parts>
  void add(const Parts&... parts) {
    (add_one(parts), ...);
  }

  std::vector<TensorSpec> take() && { return std::move(tensors_); }

 private:
  template <class Part>
  void add_one(const std::optional<Part>& part) {
    if (part) add_one(*part);
  }

  void add_one(const TensorSpec& tensor) { tensors_.push_back(tensor); }
  void add_one(const LinearTensors& linear) { add(linear.weight, linear.bias); }
  void add_one(const StreamTensors& each) { add(each.projection, each.bias, each.scales); }
  void add_one(const MixtureTensors& each) { add(each.router, each.correction_bias, each.table); }
  void add_one(const RecurrentTensors& mixer) { add(mixer.b_norm, mixer.c_norm); }
  void add_one(const QkvTensors& qkv) { add(qkv.query_norm, qkv.key_norm, qkv.indexer); }
  void add_one(const KeyBlockTensors& each) { add(each.key, each.query_norm, each.key_norm); }
  void add_one(const PoolIndexerTensors& each) { add(each.query, each.weights, each.pool); }

  void add_one(const PoolTensors& pool) {
    add(pool.value, pool.gate, pool.position_bias, pool.norm);
  }

  void add_one(const PooledTensors& each) {
    add(each.query_down, each.query_norm, each.row, each.row_norm, each.pool, each.indexer);
  }

  void add_one(const IndexerTensors& each) {
    add(each.query, each.key, each.weights, each.key_norm, each.key_bias);
  }

  void add_one(const LatentTensors& each) {
    add(each.query_down, each.query_norm, each.down, each.latent_norm, each.indexer);
  }

  void add_one(const PredictorTensors& each) {
    add(each.embedding_norm, each.hidden_norm, each.final_norm);
  }

  std::vector<TensorSpec> tensors_;
};

}  // namespace

std::vector<TensorSpec> whole_tensors(const TensorManifest& manifest) {
  TensorList list;
  list.add(manifest.embedding, manifest.final_streams, manifest.final_norm);
  for (const LayerTensors& layer : manifest.layers) {
    list.add(layer.predictor, layer.attention_norm, layer.qkv, layer.latent, layer.recurrent,
             layer.pooled, layer.mlp_norm, layer.mixture, layer.attention_streams,
             layer.mlp_streams);
  }
  return std::move(list).take();
}

}  // namespace lockstep
