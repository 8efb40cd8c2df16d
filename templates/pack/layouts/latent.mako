## A float weight, quantized as it is read. Its codes use the scales that the sink already holds.
<%namespace name="sink" file="${context['sink_file']}"/>
<%namespace name="rules" file="/quantize/rules.mako"/>

<%def name="functions()"></%def>

<%def name="words(name, n, k)">\
    ${u32.vector(width // 4)} ${name};
    {
        ${sink.find_scale(n, depth.group_of(f"(uint){k}"))}
        const ${v} values = ${_read(v, f"min((int)({n}), N - 1)", depth.source(k), depth.remaining(k) or (f"length - {k}" if is_ragged else None))};
        // A zero scale gives zero codes, and so does the NaN that stands in for it here.
        const ${v} quotient = ${kernel.exact_quotient(v, "values", f"({v})(scale == 0 ? NAN : scale)")};
% if format.element is None:
        const ${v.mask} codes = rounded_code_${v.tag}(quotient, -8, 7) + 8;
% else:
        const ${v.mask} codes = ${rules.code(v, format.element, f"scale == 0 ? ({v})0 : quotient")} + ${format.offset};
% endif
        ${name} = as_${u32.vector(width // 4)}(convert_uchar${width}(codes));
    }\
</%def>

<%def name="find_scale(n, group)">\
    const int first = ${group} * ${depth.group or 0}, last = ${f"min(first + {depth.group}, length)" if depth.group else "length"};
% if format.element is None:
    ${_signed_extreme(n)}
% else:
    ${v.mask} lanes = 0;
    for (int k = first; k < last; k += ${v.width}) {
        lanes = max(lanes, magnitude_bits_${v.tag}(${_read(v, n, "k", "last - k")}));
    }
    const int largest = top_lane_${v.mask.tag}(lanes);
    ${rules.scale(f32.vector(1), format.element, scale_type)}\
% endif
</%def>

<%def name="_signed_extreme(n)">\
    // As integers, the largest signed bits are the top positive value and the largest unsigned the top negative one.
    ${v.mask} positives = 0;
    ${v.unsigned} negatives = 0;
    for (int k = first; k < last; k += ${v.width}) {
        const ${v} values = ${_read(v, n, "k", "last - k")};
        positives = max(positives, as_${v.mask}(values));
        negatives = max(negatives, as_${v.unsigned}(values));
    }
    const int positive = top_lane_${v.mask.tag}(positives), negative = top_lane_${v.unsigned.tag}(negatives) ^ 0x80000000;
    const int largest = max(positive, negative);
    float extreme = positive > negative ? as_float(largest) : -as_float(largest);
    if (positive == negative) {  // the first of them decides the sign
        int k = first;
        while (magnitude_bits_f32x1(extreme = ${_read(f32.vector(1), n, "k", None)}) != largest) k++;
    }
    const float scale = largest < as_int(INFINITY) ? extreme * -0.125f : NAN;\
</%def>

<%def name="_read(v, n, k, count)" filter="trim" buffered="True">
${v.convert(latent.read_from(latent.at(n=n, depth=0), v.width, "depth", k, count), latent.type)}
</%def>
