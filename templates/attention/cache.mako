## The loader's part for a cache of 8-bit keys or values, in which each line has a scale. A schedule that stages lines
## multiplies them by it. One that reads a line only once multiplies its score or its weight, which is less work.
<%page args="real, k_scale, v_scale"/>

## The scales of a `vector` of lines from `first` on. Lanes past `count` are zero.
<%def name="read_scales(scales, vector, first, count=None)">\
${vector.convert(scales.read_from(scales.name, vector.width, "row", first, count), scales.type)}\
</%def>

## `value`, which was read from the line `row` of any `array`, as the number that it stands for.
<%def name="decoded(array, value, row)">\
% if array.name == "k" and k_scale:
${times(value, capture(read_scales, k_scale, real, row))}\
% elif array.name == "v" and v_scale:
${times(value, capture(read_scales, v_scale, real, row))}\
% else:
${value}\
% endif
</%def>

## Weights for values that are still to be scaled. A weight of zero stays so, even if its hidden key's scale is NaN.
<%def name="scaled_weights(vector, weights, scales)">\
% if v_scale:
${weights} == 0 ? ${vector.constant(0)} : ${weights} * ${scales}\
% else:
${weights}\
% endif
</%def>
