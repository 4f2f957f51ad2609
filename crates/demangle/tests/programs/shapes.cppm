// Names that belong to a module, and refer back to it.
export module shapes.core;

export namespace geo {
struct Box { int width; int area() const; };
template <class T> concept any = true;
template <any T> T twice(T t, Box) { return [](auto x) { return x + x; }(t); }
}
export struct Top {};
export template <class T> struct Wrapper { void method(T, Top) {} };

int geo::Box::area() const { return width; }
int hidden(Top top, Wrapper<geo::Box> wrapper, geo::Box box) {
    static int once = geo::twice(1, box);
    wrapper.method(box, top);
    return once;
}
