## The rules for 8-bit types, on vectors `v` of float32. `to` is the 8-bit type.

## Declares `scale` and `is_zero` from `largest`, the bits of a group's largest magnitude.
<%def name="scale(v, to, scale_type=None)">\
    ${v} scale = ${kernel.exact_quotient(v, f"as_{v}(largest)", v.constant(to.limits[1]))};
    scale += as_${v}(largest) * 0;  // NaN if the group holds a NaN or an infinity
% if scale_type:
    scale = saturated_${v.of(scale_type).tag}(scale);
% endif
    const ${v.mask} is_zero = isless(scale, (${v})FLT_MIN);
    scale = is_zero ? (${v})1 : scale;\
</%def>

## `quotient` as integers for int8, or else as the bits of an fp8 type.
<%def name="code(v, to, quotient, truncates=False)" filter="trim" buffered="True">
% if to.is_float:
as_${v.mask}(encode_${v.of(to).tag}(${quotient}))
% else:
rounded_code_${v.tag}(${f"trunc({quotient})" if truncates else quotient}, -128, 127)
% endif
</%def>
