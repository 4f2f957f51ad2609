// The library's constrained algorithms and views.
#include <algorithm>
#include <ranges>
#include <vector>

int main() {
    std::vector<int> all(10);
    std::ranges::sort(all);
    auto odd = all | std::views::filter([](auto n) { return n % 2; }) | std::views::reverse;
    return *std::ranges::max_element(odd) + std::ranges::count_if(std::views::iota(1, 5), [](int n) { return n > 2; });
}
