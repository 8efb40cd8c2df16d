## A mean, and the sum of squared distances from it. Only differences are squared, so nothing cancels.
## The mean is `mean + rest`, which keeps its digits when it is far larger than the spread.
<%namespace name="record" file="/reduce/record.mako"/>

<%def name="moments_state(v)">${record.define(v, "moments", weight=v, mean=v, rest=v, squares=v, lost=v)}</%def>

<%def name="moments_start(v)">
INLINE moments_${v.tag} moments_start_${v.tag}() {
    return moments_state_${v.tag}(0, 0, 0, 0, 0);
}
</%def>

<%def name="moments_of(v)">
// Sums the distances from the first value, then moves the sum of their squares to the mean.
INLINE moments_${v.tag} moments_of_${v.tag}(const ${v} *values, int n) {
    ${v} sum = 0, squares = 0;
    ${record.each_value(1)} {
        const ${v} distance = values[i] - values[0];
        sum += distance;
        squares += distance * distance;
    }
    const ${v} rest = sum / n;
    return moments_state_${v.tag}(n, values[0], rest, squares - sum * rest, ${v.constant(-0.0)});
}
</%def>

<%def name="moments_merge(v)">
// Chan's update. Either side may be empty.
INLINE moments_${v.tag} moments_merge_${v.tag}(moments_${v.tag} a, moments_${v.tag} b) {
    const ${v} weight = a.weight + b.weight, origin = a.weight > 0 ? a.mean : b.mean;
    const ${v} gap = (b.mean - origin) + (b.rest - a.rest);
    const ${v} pull = gap * (b.weight / (weight > 1 ? weight : ${v.constant(1)}));
    const ${v} moved = a.rest + pull, mean = origin + moved;
    const ${v} added = b.squares + b.lost + pull * a.weight * gap + a.lost, squares = a.squares + added;
    const ${v} lost = rounded_off_${v.tag}(squares, a.squares, added);
    return moments_state_${v.tag}(weight, mean, moved - (mean - origin), squares, lost);
}
</%def>

<%def name="moments_fold(v)">
// Merges all the lanes at once, measured from the first, which is empty only if all are.
INLINE moments_${v.one.tag} moments_fold_${v.tag}(moments_${v.tag} a) {
    const ${v.one} weight = lane_sum_${v.tag}(a.weight), origin = ${v.lane("a.mean", 0)};
    const ${v} distance = (a.mean - origin) + a.rest;
    const ${v.one} moved = lane_sum_${v.tag}(a.weight * distance) / (weight > 1 ? weight : 1), mean = origin + moved;
    const ${v} gap = distance - moved;
    const ${v.one} squares = lane_sum_${v.tag}(a.weight * gap * gap + a.lost + a.squares);
    return moments_state_${v.one.tag}(weight, mean, moved - (mean - origin), squares, 0);
}
</%def>

<%def name="inverse_power_of_two(v)">
// The power of two that brings `a` near 1. It is a normal number, as many GPUs flush the others to zero.
INLINE ${v} inverse_power_of_two_${v.tag}(${v} a) {
    const ${v} least = ${"DBL_MIN" if v.scalar.size == 8 else "FLT_MIN"};
    const ${v.mask} low = as_${v.mask}(least), high = as_${v.mask}(1 / least);
    return as_${v}(low + high - clamp(as_${v.mask}(a) & as_${v.mask}((${v})INFINITY), low, high));
}
</%def>
