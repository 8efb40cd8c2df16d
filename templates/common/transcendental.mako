## float32 functions as inline polynomials, because a CPU runtime's built-ins are calls, some of them lane by lane.
## The coefficients are minimax fits. float64 takes the built-ins.
<%namespace name="lanes" file="lanes.mako"/>

<%def name="_horner(x, first, *rest)" filter="trim" buffered="True">
% if rest:
${f32.literal(first)} + ${x} * (${_horner(x, *rest)})
% else:
${f32.literal(first)}
% endif
</%def>

## Rounds a / ln 2 to `n`, and leaves n + 127 in the low bits of `shifted`. The clamps let NaN through.
<%def name="_octave(v, lowest)">\
    a = a < ${lowest} ? ${v.constant(lowest)} : a;
    a = a > 89 ? ${v.constant(89)} : a;
    const ${v} shifted = a * M_LOG2E_F + 0x1.8000fep23f, n = shifted - 0x1.8000fep23f;\
</%def>

## Range reduction: a - n ln 2, in two parts. The first product is exact, so it does not matter whether it is fused.
<%def name="_remainder(v)">\
    const ${v} coarse = a - n * 0x1.62e4p-1f, r = coarse - n * 0x1.7f7d1cp-20f;\
</%def>

<%def name="normal_exp(v)">
// A quicker exp, good to a few ulp. Subnormal results may be 0, and those of the last octave infinite.
INLINE ${v} normal_exp_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return exp(a);
% else:
    ${_octave(v, -88)}
#if defined(__FMA__) || defined(__aarch64__)
    const ${v} r = a - n * M_LN2_F;  // good enough only where it is fused
#else
    ${_remainder(v)}
#endif
    // The terms are paired, since a CPU waits on this chain far more than it counts its operations.
    const ${v} square = r * r, low = 1 + r * 0.999999707f;
    const ${v} middle = 0.499991493f + r * 0.166676355f, high = 0.0418979657f + r * 0.00829038373f;
    const ${v} near_one = low + square * (middle + square * high);
    return near_one * as_${v}(as_${v.unsigned}(shifted) << 23);
% endif
}
</%def>

<%def name="exp(v)">
INLINE ${v} exp_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return exp(a);
% else:
    ${_octave(v, -105)}
    ${_remainder(v)}
    const ${v} near_one = ${_horner("r", 1, 1, 0.499999935, 0.166665207, 0.0416683823, 0.00836870954, 0.00138148977)};
    // Two factors, since the power of two may itself be out of range.
    const ${v.unsigned} exponents = (as_${v.unsigned}(shifted) + 127) & 0x1ff, first = exponents >> 1;
    return near_one * as_${v}(first << 23) * as_${v}((exponents - first) << 23);
% endif
}
</%def>

<%def name="_split(v, a)">\
    // ${a} is 2 ** n * (1 + f), with 1 + f between the roots of a half and of two.
    const ${v.mask} is_tiny = ${a} < FLT_MIN, bits = as_${v.mask}(is_tiny ? ${a} * 0x1p23f : ${a});
    const ${v.mask} octaves = as_${v.mask}(as_${v.unsigned}(bits) - 0x3f3504f3) >> 23;
    const ${v} n = convert_${v}(is_tiny ? octaves - 23 : octaves);
    const ${v} f = as_${v}(as_${v.unsigned}(bits) - (as_${v.unsigned}(octaves) << 23)) - 1;\
</%def>

<%def name="log(v)">
INLINE ${v} log_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return log(a);
% else:
    ${_split(v, "a")}
    const ${v} square = f * f;
    const ${v} low = 0.333333317f - f * 0.25000821f + square * (0.200012269f - f * 0.166233573f);
    const ${v} high = 0.142017579f - f * 0.131601827f + square * (0.127615782f - f * 0.0763449725f);
    const ${v} rest = square * (f * (low + square * square * high) - 0.5f) + n * 0x1.7f7d1cp-20f;
    const ${v} unusual = a == 0 ? ${v.constant(float("-inf"))} : a < 0 ? ${v.constant(float("nan"))} : a;
    return (a > 0) & (a < INFINITY) ? n * 0x1.62e4p-1f + (f + rest) : unusual;
% endif
}
</%def>

<%def name="log1p(v)">
INLINE ${v} log1p_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return log1p(a);
% else:
    // The quotient makes up for what the sum lost in rounding.
    const ${v} sum = 1 + a, rough = log_${v.tag}(sum);
    return sum == 1 ? a : fabs(rough) < INFINITY ? rough + (a - (sum - 1)) / sum : rough;
% endif
}
</%def>

<%def name="positive_power(v)">
// 2 ** (b * log2(a)), for an `a` that is not negative. The product magnifies the logarithm's error, so that is kept
// in two floats. Each explicit fma recovers what an earlier step lost in rounding.
INLINE ${v} positive_power_${v.tag}(${v} a, ${v} b) {
    ${_split(v, "a")}
    // log2(1 + f) is 2 / ln 2 * (s + s ** 3 / 3 + ...).
    const ${v} s = f / (2 + f), z = s * s, s_lost = fma(-s, f, f - 2 * s) * (1 - s + z) * M_LOG2E_F;
    const ${v} series = s * (0x1.4ae0cp-25f + z * (${_horner("z", 0.961796679, 0.577082854, 0.41170624, 0.340220441)}));
    const ${v} slope = 0x1.715476p+1f, leading = fma(slope, s, n);
    const ${v} rest = fma(slope, s, n - leading) + s_lost + series, high = leading + rest, low = leading - high + rest;

    const ${v} product = fma(b, a == 0 ? ${v.constant(float("-inf"))} : a < INFINITY ? high : a, ${v.constant(0)});
    const ${v} shifted = product + 0x1.8001fcp23f, r = product - (shifted - 0x1.8001fcp23f);
    const ${v} r_lost = fma(b, low, fma(b, high, -product)) * M_LN2_F;
    const ${v} curve = r * (${_horner(
        "r", 0.24022651, 0.055504106, 0.00961804334, 0.001333382, 0.00015465371, 1.52135918e-05
    )});
    const ${v} small = r * (curve - 1.90465432e-09f) + r_lost * (1 + r * (M_LN2_F + curve));
    const ${v} near_one = 1 + fma(r, (${v})(M_LN2_F), small);
    const ${v} beyond = product < 0 ? ${v.constant(0)} : product * INFINITY;
    const ${v.unsigned} exponents = as_${v.unsigned}(shifted) & 0x1ff, first = exponents >> 1;
    return fabs(product) < 160 ? near_one * as_${v}(first << 23) * as_${v}((exponents - first) << 23) : beyond;
}
</%def>

<%def name="real_power(v)">
INLINE ${v} real_power_${v.tag}(${v} a, ${v} b) {
% if v.scalar.size == 8:
    // PoCL's pow of eight doubles lets a huge lane spoil the others.
    ${lanes.one_by_one(v, "pow", "a", "b")}\
% else:
    const ${v} size = (b == 0) | (fabs(a) == 1) ? ${v.constant(1)} : positive_power_${v.tag}(fabs(a), b);
    // From 2 ** 23 on every float is whole, and up to 2 ** 24 its last bit says whether it is odd.
    const ${v} y = fabs(b), rounded = y < 0x1p23f ? y + 0x1p23f : y;
    const ${v.mask} is_whole = (y >= 0x1p23f) | (rounded - 0x1p23f == y);
    const ${v.unsigned} sign = as_${v.unsigned}(a) & as_${v.unsigned}(y < 0x1p24f ? rounded : ${v.constant(0)}) << 31;
    const ${v} of_fraction = (a < 0) & (a > -INFINITY) ? ${v.constant(float("nan"))} : size;
    return is_whole ? as_${v}(as_${v.unsigned}(size) | sign) : of_fraction;
% endif
}
</%def>

<%def name="normal_tail(v)">
// The chance that a standard normal variable passes `a`, which is not negative.
INLINE ${v} normal_tail_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return 0.5 * erfc(a * M_SQRT1_2);
% else:
    a = a > 13.28f ? ${v.constant(13.28)} : a;  // here the power of two is zero
    const ${v} above = ${_horner("a", 12.8885813, 9.03075441, 2.90936196, 0.398852631)};
    const ${v} below = ${_horner("a", 25.7771666, 38.6284928, 23.7531485, 7.28477191, 1)};
    // exp(-a * a / 2), as 2 to the power of a whole number and the rest.
    const ${v} slope = -0.5f * M_LOG2E_F * a, shifted = slope * a + 0x1.8000fep23f;
    const ${v} r = slope * a + (0x1.8000fep23f - shifted);
    const ${v} near_one = ${_horner("r", 1, 0.693146978, 0.24022242, 0.0555073376, 0.00967151798, 0.00132647423)};
    return above / below * near_one * as_${v}(as_${v.unsigned}(shifted) << 23);
% endif
}
</%def>

<%def name="erf(v)">
INLINE ${v} erf_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return erf(a);
% else:
    const ${v} s = a * a;
    const ${v} ratio = ${_horner(
        "s", 1.12837917, -0.376126258, 0.112835851, -0.026853812, 0.00518832771, -0.000801019369, 7.85386113e-05
    )};
    const ${v} far = 1 - 2 * normal_tail_${v.tag}(fabs(a) * M_SQRT2_F);
    return s < 1 ? a * ratio : a < 0 ? -far : far;
% endif
}
</%def>

<%def name="erfc(v)">
INLINE ${v} erfc_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return erfc(a);
% else:
    const ${v} far = fabs(a) > 11 ? ${v.constant(11)} : fabs(a), t = 1 / (1 + 0.5f * far), u = t - 0.5f;
    const ${v} high = ${_horner("u", -0.171868065, -0.103000399, 0.0953285717, 0.0483235408, -0.0590957624)};
    const ${v} ratio = 0.510791372f + u * (0.687160972f + u * (0.558939241f + u * (0.145740899f + u * high)));
    // The exponential would magnify the rounding of the square, so what that lost is put back.
    const ${v} square = far * far, lost = fma(far, far, -square);
    const ${v} tail = t * (ratio - ratio * lost) * exp_${v.tag}(-square);
    return a < 0 ? 2 - tail : tail;
% endif
}
</%def>

<%def name="lgamma(v)">
// Mesa's own is negative at minus infinity.
INLINE ${v} lgamma_${v.tag}(${v} a) {
    return fabs(a) == INFINITY ? fabs(a) : lgamma(a);
}
</%def>

<%def name="tanh(v)">
INLINE ${v} tanh_${v.tag}(${v} a) {
% if v.scalar.size == 8:
    return tanh(a);
% else:
    const ${v} s = a * a;
    const ${v} ratio = ${_horner("s", 1, -0.333332839, 0.133314913, -0.0537434974, 0.0206505849, -0.00571704234)};
    const ${v} far = 1 - 2 / (normal_exp_${v.tag}(2 * fabs(a)) + 1);
    return s < 0.39f ? a * ratio : a < 0 ? -far : far;
% endif
}
</%def>

## PoCL's vector sin and cos spoil the small lanes of a vector that also has a huge one, so those go lane by lane.
<%def name="_wave(v, name, quadrants)">
INLINE ${v} ${name}_${v.tag}(${v} a) {
% if v.width == 1:
    return ${name}(a);
% else:
    if (any(fabs(a) > 65536)) {
        ${lanes.one_by_one(v, name, "a")}\
    }
    % if v.scalar.size == 8:
    return ${name}(a);
    % else:
    const ${v} shifted = a * M_2_PI_F + 0x1.8p23f, n = 0x1.8p23f - shifted;
    const ${v} coarse = fma(n, (${v})(-0x1.777a5cp-25f), fma(n, (${v})(0x1.921fb6p+0f), a));
    const ${v} r = fma(n, (${v})(-0x1.ee59dap-50f), coarse), s = r * r;
    const ${v} sine = r + r * s * (${_horner("s", -0.166666542, 0.00833212864, -0.000195104475)});
    const ${v} cosine = ${_horner("s", 1, -0.499999997, 0.0416666205, -0.00138866727, 2.43817545e-05)};
    const ${v.unsigned} quadrant = ${plus(f"as_{v.unsigned}(shifted)", quadrants)};
    return as_${v}(as_${v.unsigned}((quadrant & 1) != 0 ? cosine : sine) ^ (quadrant & 2) << 30);
    % endif
% endif
}
</%def>

<%def name="sin(v)">${_wave(v, "sin", 0)}</%def>
<%def name="cos(v)">${_wave(v, "cos", 1)}</%def>
