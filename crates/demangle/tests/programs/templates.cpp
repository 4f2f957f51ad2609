// Unoptimised, this leaves many of the library's templates as functions with names.
#include <algorithm>
#include <string>
#include <vector>

int main(int count, char **words) {
    std::vector<std::string> all(words, words + count);
    std::sort(all.begin(), all.end(), [](auto &a, auto &b) { return a.size() < b.size(); });
    return all.at(0).size();
}
