// What C++20 adds to link names: constraints, template heads, class objects as arguments and lambdas in types.
template <class T, class U> concept same = __is_same(T, U);
template <class T> concept small = sizeof(T) <= 8;
template <class T, class... U> concept any_of = (same<T, U> || ...);
namespace ns { template <class T> concept sized = requires(T t) { t.size(); }; }
struct Box { using type = int; int size() const noexcept { return 1; } int field; ~Box() = default; };

template <small T> void by_concept(T) {}
template <same<int> T> void by_arguments(T) {}
template <ns::sized... T> void by_pack(T...) {}
template <class T> requires small<T> && (!same<T, char>) void by_head(T) {}
template <class T> void by_tail(T) requires(sizeof(T) > 2) {}
template <class T> void by_parameter(T t) requires small<decltype(t)> {}
template <class T> void by_fold(T) requires any_of<T, int, long> {}
void by_auto(small auto, ns::sized auto &&) {}
template <class T> small auto constrained_result(T t) { return t; }
template <class T> same<T> decltype(auto) constrained_decltype(T t) { return t; }
template <small auto N> void by_value() {}
template <template <small> class C> void by_template() {}
template <template <class T> requires small<T> class C> void by_template_head() {}
template <class T> void by_expression(T a) requires requires(T b) {
    a.size();
    typename T::type;
    { b.size() } noexcept -> same<int>;
    requires small<T>;
    b.~T();
} {}
template <class T> auto in_result(T t) -> decltype(requires { t.size(); }) { return true; }

template <class T> struct Holder {
    Holder() requires small<T> {}
    ~Holder() requires small<T> {}
    void member() const requires small<T> {}
    template <class U> requires same<T, U> void both(U) {}
    template <same<T> U> operator U() { return {}; }
    friend void hidden(Holder) requires small<T> {}
    template <class U> friend void hidden_template(Holder, U) requires same<T, U> {}
    static inline auto initialiser = []<small U>(U u, T) { return u; };
};

struct Point { int x, y; };
union Either { int whole; float real; };
template <unsigned N> struct Text { char all[N]; constexpr Text(const char (&text)[N]) { for (unsigned i = 0; i < N; i++) all[i] = text[i]; } };
Point points[2];
template <auto V> void object() {}
template <Text V> void text() {}
template <const int *P> void pointer() {}
template <class F> void call(F f) { f(1); }
template <class T> void lambdas(T t) {
    call([]<small U>(U) {});
    call([]<class U> requires small<U>(U) {});
    call([](auto u) requires same<decltype(u), T> {});
    call([](small auto) {});
    call([]<class... U>(U...) {});
    call([](auto u) { call([]<class V>(V) requires same<V, decltype(u)> {}); });
    []<int N, template <class> class C>(C<T>) {}.template operator()<1>(Holder<T>());
}
template <class... T> struct List {};
template <class... T> using Count = char[sizeof...(T)];
template <class... T> void counted(Count<int, T...> *) {}
template <class T> auto designated(T t) -> decltype(Point{.x = t, .y = 2}) { return {}; }
template <class T> auto sized(T t) -> List<decltype(sizeof t), decltype(alignof(T)), decltype(noexcept(t + 1))> { return {}; }
template <class T> void elaborated(struct T::Inner *) {}
struct Outer { struct Inner; };
template <class T> void traits(T) requires __is_same(T, int) && __is_constructible(T, T) {}
const int &temporary = 1 + points[0].x;

int main() {
    Box box;
    Holder<int> holder;
    by_concept(1), by_arguments(1), by_pack(box, box), by_head(1), by_tail(1), by_parameter(1), by_fold(1);
    by_auto(1, box), constrained_result(1), constrained_decltype(1), by_value<1>();
    by_template<Holder>(), by_template_head<Holder>(), by_expression(box), in_result(box);
    holder.member(), holder.both(1), hidden(holder), hidden_template(holder, 1), holder.initialiser(1, 1);
    object<Point{1, 2}>(), object<Either{.real = 1}>(), object<1.5>(), object<&Box::field>(), object<nullptr>();
    text<"hi">(), pointer<&points[1].y>(), lambdas(1), counted<char>(nullptr), designated(1), sized(1);
    elaborated<Outer>(nullptr), traits(1);
    return holder;
}
