// Short to write, and slow to compile.
#include <algorithm>
#include <future>
#include <random>
#include <regex>
#include <unordered_map>

std::size_t distinct_words(const std::string &text) {
    std::unordered_map<std::string, int> words;
    const std::regex word("\\w+");
    std::for_each(std::sregex_iterator(text.begin(), text.end(), word), {}, [&](auto &match) { words[match.str()]++; });
    return std::async([&] { return words.size(); }).get();
}
