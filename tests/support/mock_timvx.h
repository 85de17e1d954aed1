// A stand-in for TIM-VX, with just enough of its API for goldnn's programs. Tensors are plain bytes.
// Reshape copies, Maximum compares bytes, Neg does not compile, Abs crashes, and there is no other class.
#pragma once
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

namespace tim {
namespace vx {
enum class DataType { UINT8 = 1, FLOAT16 = 2, FLOAT32 = 4 };  // the size of an element
enum class QuantType { ASYMMETRIC };
enum TensorAttribute { CONSTANT, TRANSIENT, INPUT, OUTPUT };

struct Quantization {
  Quantization(QuantType = QuantType::ASYMMETRIC, float = 0, int32_t = 0) {}
};

struct TensorSpec {
  size_t size;
  TensorSpec(DataType type, std::vector<uint32_t> shape, TensorAttribute, Quantization = {}) : size(size_t(type)) {
    for (uint32_t extent : shape) size *= extent;
  }
};

struct Tensor {
  std::vector<uint8_t> bytes;
  bool CopyDataToTensor(const void* data, uint32_t) { return std::memcpy(bytes.data(), data, bytes.size()); }
  bool CopyDataFromTensor(void* data) { return std::memcpy(data, bytes.data(), bytes.size()); }
};
using Tensors = std::vector<std::shared_ptr<Tensor>>;

struct Operation {
  Tensors in, out;
  Operation& BindInputs(const Tensors& tensors) { return in = tensors, *this; }
  Operation& BindOutputs(const Tensors& tensors) { return out = tensors, *this; }
  virtual bool Compile() { return true; }
  virtual void Run() { std::abort(); }
};

namespace ops {
struct Reshape : Operation {
  Reshape(const std::vector<uint32_t>&) {}
  void Run() override { out[0]->bytes = in[0]->bytes; }
};
struct LeakyRelu : Operation {
  LeakyRelu(float slope) {
    if (slope != 1) std::abort();
  }
  void Run() override { out[0]->bytes = in[0]->bytes; }
};
struct Maximum : Operation {
  void Run() override {
    for (size_t i = 0; i < out[0]->bytes.size(); ++i) out[0]->bytes[i] = std::max(in[0]->bytes[i], in[1]->bytes[i]);
  }
};
struct Neg : Operation {
  bool Compile() override { return !std::puts("E [/some/folder/neg.c:op_check:1]no such kernel"); }
};
struct Abs : Operation {};
}  // namespace ops

struct Graph {
  std::vector<std::shared_ptr<Operation>> operations;
  std::map<std::shared_ptr<Tensor>, std::shared_ptr<Tensor>> twins;

  std::shared_ptr<Tensor> CreateTensor(const TensorSpec& spec, const void* data = nullptr) {
    auto tensor = std::make_shared<Tensor>(Tensor{std::vector<uint8_t>(spec.size)});
    if (data) tensor->CopyDataToTensor(data, 0);
    return twins[tensor] = tensor;
  }
  template <typename Kind, typename... Arguments>
  std::shared_ptr<Operation> CreateOperation(Arguments... arguments) {
    operations.push_back(std::make_shared<Kind>(arguments...));
    return operations.back();
  }
  bool Compile() {
    return std::all_of(operations.begin(), operations.end(), [](auto& operation) { return operation->Compile(); });
  }
  bool Run() {
    std::fclose(std::fopen("litter.json", "w"));
    std::puts("chatter");
    for (auto& operation : operations) operation->Run();
    return true;
  }
};

struct Context {
  static std::shared_ptr<Context> Create() {
    const char* chip = std::getenv("VSIMULATOR_CONFIG");
    if (chip && std::strncmp(chip, "VIP", 3)) std::puts("Warning: not found GPU configuration");
    return std::make_shared<Context>();
  }
  std::shared_ptr<Graph> CreateGraph() { return std::make_shared<Graph>(); }
};
}  // namespace vx

namespace transform {
inline auto LayoutInference(std::shared_ptr<vx::Graph> graph, std::shared_ptr<vx::Context>) {
  return std::make_pair(graph, graph->twins);
}
}  // namespace transform
}  // namespace tim
