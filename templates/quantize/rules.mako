## The rules of quantization, on vectors `v` of float32. `to` is an 8-bit type.
<%page args="kernel"/>

## Declares `scale` and `is_zero` from `largest`, the bits of a group's largest magnitude.
<%def name="scale(v, to, scale_type=None)">\
    ${v} scale = ${kernel.exact_quotient(v, f"as_{v}(largest)", v.constant(to.limits[1]))};
% if scale_type:
    ${check_scale(scale_type, "largest < as_int(INFINITY) ? scale : 0")}\
    scale = saturated_${v.of(scale_type).tag}(scale);
% endif
    const ${v.mask} is_zero = isless(scale, (${v})FLT_MIN);
    scale = largest >= as_int(INFINITY) ? (${v})NAN : is_zero ? (${v})1 : scale;\
</%def>

## Declares the `scale` of a 4-bit format from `largest`, or for int4 from `extreme`, the first value of that magnitude.
## Rounded down to a power of two, an eighth of the largest magnitude puts that between 8 and 16.
<%def name="four_bit_scale(format)">\
% if format.values:
    const float scale = largest < as_int(INFINITY) ? as_float(largest)${" * 0.125f" * format.has_exponents} : NAN;\
% else:
    const float scale = largest < as_int(INFINITY) ? extreme * -0.125f : NAN;\
% endif
</%def>

## Reports a scale that `scale_type` cannot hold. The kernel takes `scale_flags` of clkern/kernels/pack/storage.py.
<%def name="check_scale(scale_type, scale)">\
% if scale_type.size < 4:
    if (fabs(${scale}) > ${f32.literal(scale_type.limits[1])}) *large_scale = 1;
% endif
</%def>

## Declares `quotient` from `values` and what `scale` declares.
<%def name="quotient(v)">\
    const ${v} quotient = is_zero ? (${v})0 : ${kernel.exact_quotient(v, "values", f"({v})scale")};\
</%def>

## `quotient` as integers for int8, or else as the bits of an fp8 type.
<%def name="code(v, to, quotient, truncates=False)" filter="trim" buffered="True">
% if to.is_float:
as_${v.mask}(encode_${v.of(to).tag}(${quotient}))
% elif truncates:
rounded_code_${v.tag}(trunc(${quotient}), -128, 127)
% else:
rounded_code_${v.tag}(${quotient}, -128, 127)
% endif
</%def>
