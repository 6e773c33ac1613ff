#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

namespace chorus {

/// Gathers the text of CollectiveSession::DescribeWaits.
class WaitReport {
 public:
  /// `collective` is a constant, such as "all-reduce", and `replica` a runtime-wide number.
  void Add(std::string_view collective, int replica) { awaited_[collective].insert(replica); }
  std::string ToString() const;

 private:
  std::map<std::string_view, std::set<int>> awaited_;
};

}  // namespace chorus
