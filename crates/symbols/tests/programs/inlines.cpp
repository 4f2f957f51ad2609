// Optimised code with deep inlining, lambdas, cold parts and a function that the linker can drop.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace shapes {
struct Box {
    int width, height;
    int area() const { return width * height; }
};

template <class Less> int largest(std::vector<Box> &boxes, Less less) {
    std::sort(boxes.begin(), boxes.end(), less);
    return boxes.at(boxes.size() - 1).area();
}
} // namespace shapes

int unused(std::vector<shapes::Box> &boxes) {
    return shapes::largest(boxes, [](auto &a, auto &b) { return a.width < b.width; });
}

int main(int count, char **) {
    std::vector<shapes::Box> boxes;
    for (int i = 0; i < count * 100; i++)
        boxes.push_back({rand(), rand()});
    printf("%d\n", shapes::largest(boxes, [](auto &a, auto &b) { return a.area() < b.area(); }));
}
