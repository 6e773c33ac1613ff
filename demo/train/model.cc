#include "demo/train/model.h"

#include <cmath>
#include <random>

namespace demo {

const char* const kTrainStepHlo =
#include "train_step.inc"
    ;
const char* const kCountCorrectHlo =
#include "count_correct.inc"
    ;

std::vector<chorus::Literal> InitialParameters(uint32_t seed) {
  constexpr int64_t kWidths[] = {784, 256, 256, 10};
  std::mt19937 random(seed);
  std::vector<chorus::Literal> parameters;
  for (int layer = 0; layer < kParameters / 2; ++layer) {
    const int64_t rows = kWidths[layer];
    const int64_t columns = kWidths[layer + 1];
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(rows)));
    std::vector<float> weights(rows * columns);
    for (float& weight : weights) weight = normal(random);
    parameters.push_back(chorus::Literal::Array<float>({rows, columns}, weights));
    parameters.push_back(chorus::Literal::Vector<float>(std::vector<float>(columns)));
  }
  return parameters;
}

}  // namespace demo
