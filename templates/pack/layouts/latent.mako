## A float weight, seen along n and depth, and quantized as it is read. Its codes use the scales that the sink holds.
<%page args="kernel, latent, format, depth, v, strip, transposes, is_ragged, scale_type, sink_file"/>
<%namespace name="sink" file="${context['sink_file']}"/>
<%namespace name="rules" file="/quantize/rules.mako"/>
<%namespace name="tables" file="/pack/tables.mako"/>

<%def name="functions()"></%def>

## Where the rows are adjacent in memory, a strip is read across them into `strip_rows`, and transposed there.
<%def name="transpose_strip()">\
    ${latent.type.vector(v.width)} strip_rows[${strip}];
    for (int done = 0; done < ${strip}; done += ${v.width}) {
        #pragma unroll
        for (int i = 0; i < ${v.width}; i++) {
            const int n = first_n + done, k = first_k + i;
            global const ${latent.type.stored} *across = ${latent.at(depth="k")};
            prefetch_${latent.type.tag}x1(across + 64);
            strip_rows[done + i] = ${latent.read_at("across", v.width, "n", "k < length ? N - n : 0")};
        }
        transpose_block_${latent.type.vector(v.width).tag}(strip_rows + done);
    }
</%def>

<%def name="words(name, n, k)">\
    ${u32.vector(v.width // 4)} ${name};
    {
        ${sink.find_scale(n, depth.group_of(f"(uint){k}"))}
% if transposes:
        const ${v} values = ${v.convert(f"strip_rows[{n} - first_n]", latent.type)};
% else:
    % if latent.is_unit("depth"):
        prefetch_${latent.type.tag}x1(${latent.at(n=plus(n, strip), depth=depth.source(k))});
    % endif
        ${_locate_row(f"min({n}, N - 1)")}
        const ${v} values = ${_read(v, depth.source(k), depth.remaining(k) or (is_ragged and f"length - {k}"))};
% endif
% if format.is_integer:
        // A zero scale gives zero codes, and so does the NaN that stands in for it here without a branch.
        const ${v} quotient = ${kernel.exact_quotient(v, "values", f"({v})(scale == 0 ? NAN : scale)")};
% else:
        const ${v} quotient = scale == 0 ? (${v})0 : ${kernel.exact_quotient(v, "values", f"({v})scale")};
% endif
% if format.values:
        const ${v.mask} codes = convert_${v.mask}(${tables.nearest(format, "code", v, "quotient")});
% elif format.element is None:
        const ${v.mask} codes = rounded_code_${v.tag}(quotient, -8, 7) + 8;
% else:
        const ${v.mask} codes = ${plus(rules.code(v, format.element, "quotient"), format.offset)};
% endif
        ${name} = as_${u32.vector(v.width // 4)}(convert_uchar${v.width}(codes));
    }\
</%def>

## Where the rows are adjacent in memory, a vector of them finds `extremes`: each one's first of the largest magnitude.
<%def name="find_extremes()">\
    ${_span("group")}
    ${v} found = 0;
    for (int depth = last - 1; depth >= first; depth--) {
        const ${v} values = ${v.convert(latent.read(v.width, "n", "N - first_n", n="first_n"), latent.type)};
        found = magnitude_bits_${v.tag}(values) >= magnitude_bits_${v.tag}(found) ? values : found;
    }
    float extremes[${v.width}];
    ${v.vstore("found", "extremes")};\
</%def>

<%def name="find_scale(n, group)">\
% if transposes:
    const float extreme = extremes[${n} - first_n];
    const int largest = magnitude_bits_f32x1(extreme);
% else:
    ${_locate_row(n)}
    ${_span(group)}
    ${_largest() if format.element or format.values else _signed_extreme()}
% endif
% if format.element:
    ${rules.scale(f32.vector(1), format.element, scale_type)}\
% else:
    ${rules.four_bit_scale(format)}\
% endif
</%def>

<%def name="_span(group)">\
% if depth.group:
    const int first = ${times(group, depth.group)}, last = min(first + ${depth.group}, length);\
% else:
    const int first = 0, last = length;\
% endif
</%def>

<%def name="_largest()" buffered="True">\
    ${v.mask} lanes = 0;
    for (int k = first; k < last; k += ${v.width}) {
        lanes = max(lanes, magnitude_bits_${v.tag}(${_read(v, "k", "last - k")}));
    }
    const int largest = top_lane_${v.mask.tag}(lanes);\
</%def>

<%def name="_signed_extreme()" buffered="True">\
    // As integers, the largest signed bits are the top positive value and the largest unsigned the top negative one.
    ${v.mask} positives = 0;
    ${v.unsigned} negatives = 0;
    for (int k = first; k < last; k += ${v.width}) {
        const ${v} values = ${_read(v, "k", "last - k")};
        positives = max(positives, as_${v.mask}(values));
        negatives = max(negatives, as_${v.unsigned}(values));
    }
    const int positive = top_lane_${v.mask.tag}(positives);
    const int negative = top_lane_${v.unsigned.tag}(negatives) ^ 0x80000000;
    const int largest = max(positive, negative);
    float extreme = positive > negative ? as_float(largest) : -as_float(largest);
    if (positive == negative) {  // the first of them decides the sign
        int k = first;
        while (magnitude_bits_f32x1(extreme = ${_read(f32.vector(1), "k", None)}) != largest) k++;
    }\
</%def>

<%def name="_locate_row(n)">\
    global const ${latent.type.stored} *latent_row = ${latent.at(n=n, depth=0)};\
</%def>

<%def name="_read(v, k, count)" filter="trim" buffered="True">
${v.convert(latent.read_from("latent_row", v.width, "depth", k, count or None), latent.type)}
</%def>
