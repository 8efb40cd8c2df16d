## A float weight, quantized as it is read. Its codes use the scales that the sink already holds.
<%namespace name="sink" file="${context['sink_file']}"/>
<%namespace name="rules" file="/quantize/rules.mako"/>

<%def name="functions()"></%def>

## Where the rows are adjacent in memory, a strip is read across them into `block`, and transposed there.
<%def name="transpose_strip()">\
    ${latent.type.vector(v.width)} block[${strip}];
    for (int n = 0; n < ${strip}; n += ${v.width}) {
        #pragma unroll
        for (int i = 0; i < ${v.width}; i++) {
            prefetch_${latent.type.tag}x1(${latent.at(n="first_n + n + 64", depth="first_k + i")});
            block[n + i] = ${latent.read(v.width, "n", "first_k + i < length ? N - first_n - n : 0", n="first_n + n", depth="first_k + i")};
        }
        transpose_block_${latent.type.vector(v.width).tag}(block + n);
    }
</%def>

<%def name="words(name, n, k)">\
    ${u32.vector(v.width // 4)} ${name};
    {
        ${sink.find_scale(n, depth.group_of(f"(uint){k}"))}
% if transposes:
        const ${v} values = ${v.convert(f"block[{n} - first_n]", latent.type)};
% else:
    % if latent.is_unit("depth"):
        prefetch_${latent.type.tag}x1(${latent.at(n=f"{n} + {strip}", depth=depth.source(k))});
    % endif
        const ${v} values = ${_read(v, f"min((int)({n}), N - 1)", depth.source(k), depth.remaining(k) or (f"length - {k}" if is_ragged else None))};
% endif
        // A zero scale gives zero codes, and so does the NaN that stands in for it here.
        const ${v} quotient = ${kernel.exact_quotient(v, "values", f"({v})(scale == 0 ? NAN : scale)")};
% if format.element is None:
        const ${v.mask} codes = rounded_code_${v.tag}(quotient, -8, 7) + 8;
% else:
        const ${v.mask} codes = ${rules.code(v, format.element, f"scale == 0 ? ({v})0 : quotient")} + ${format.offset};
% endif
        ${name} = as_${u32.vector(v.width // 4)}(convert_uchar${v.width}(codes));
    }\
</%def>

## Where the rows are adjacent in memory, a vector of them finds `extremes`: each one's first of the largest magnitude.
<%def name="find_extremes(group)">\
    ${_span(group)}
    ${v} found = 0;
    for (int k = last - 1; k >= first; k--) {
        const ${v} values = ${v.convert(latent.read(v.width, "n", "N - first_n", n="first_n", depth="k"), latent.type)};
        found = magnitude_bits_${v.tag}(values) >= magnitude_bits_${v.tag}(found) ? values : found;
    }
    float extremes[${v.width}];
    ${v.vstore("found", "extremes")};\
</%def>

<%def name="find_scale(n, group)">\
% if transposes:
    const float extreme = extremes[${n} - first_n];
    const int largest = magnitude_bits_f32x1(extreme);
% elif format.element is None:
    ${_span(group)}
    ${_signed_extreme(n)}
% else:
    ${_span(group)}
    ${v.mask} lanes = 0;
    for (int k = first; k < last; k += ${v.width}) {
        lanes = max(lanes, magnitude_bits_${v.tag}(${_read(v, n, "k", "last - k")}));
    }
    const int largest = top_lane_${v.mask.tag}(lanes);
% endif
% if format.element is None:
    const float scale = largest < as_int(INFINITY) ? extreme * -0.125f : NAN;\
% else:
    ${rules.scale(f32.vector(1), format.element, scale_type)}\
% endif
</%def>

<%def name="_span(group)">\
    const int first = ${group} * ${depth.group or 0}, last = ${f"min(first + {depth.group}, length)" if depth.group else "length"};\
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
    }\
</%def>

<%def name="_read(v, n, k, count)" filter="trim" buffered="True">
${v.convert(latent.read_from(latent.at(n=n, depth=0), v.width, "depth", k, count), latent.type)}
</%def>
