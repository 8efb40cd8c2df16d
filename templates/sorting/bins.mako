## Draws a token from each whole row, on a CPU. `padded` is `cols` in whole vectors.
<%page args="kernel, keys, logits, uniform, tokens, has_nucleus, has_min_p, width, bins, digit_bits"/>\
<%namespace name="steps" file="steps.mako"/>\
${steps.radix_sort(keys, digit_bits)}
// Sums the masses in bins of falling logits. Only a bin in which the running mass passes a goal is sorted.
${kernel.signature} {
    ${kernel.pointers}

    const long worker = get_global_id(0);
    global ${keys.entry} *held = (global ${keys.entry} *)scratch + 2 * worker * padded, *spare = held + padded;
    global short *bin_of = all_bins + worker * padded;
    global float *mass_of = all_masses + worker * padded;
    for (int row = worker; row < rows; row += workers) {
        ${find_range(logits.type.computed.vector(width))}

        long mass_in[${bins}] = {0};
        ${fill_bins(logits.type.computed.vector(width), f32.vector(width), i32.vector(width))}
        ulong total = 0;
        for (int bin = 0; bin < ${bins}; bin++) total += mass_in[bin];
% if has_min_p:
        ulong likely = 0;
        for (int col = 0; col < cols; col++) likely += mass_of[col] >= min_p * unit ? (long)mass_of[col] : 0;
% endif

        int token;
% if has_nucleus:
        ulong goal = mul_hi(nucleus, total);
        for (int search = 0; search < 2; search++) {
            ${search(i32.vector(width))}
            goal = ${steps.drawn_share(uniform, "running", has_min_p)};
        }
% else:
        const ulong goal = ${steps.drawn_share(uniform, "total", has_min_p)};
        ${search(i32.vector(width))}
% endif
        ${tokens.write("token", 1, "row")}
    }
}
<%def name="find_range(v)">\
    const ${v.one} any_logit = ${logits.read(1, "col", col=0)};
    ${v} highest = any_logit, lowest = any_logit;
    ${v.mask} has_nan = 0;
    <%steps:each_vector width="${width}" first="0" last="cols" args="count">\
        ${v} found = ${logits.read(width, "col", count)};
% if count:
        found = ${v.mask.lane_numbers} < ${count} ? found : (${v})any_logit;
% endif
        highest = highest > found ? highest : found;
        lowest = lowest < found ? lowest : found;
        has_nan |= found != found;\
    </%steps:each_vector>
    const ${v.one} peak = lane_bits_${v.mask.tag}(has_nan) ? NAN : lane_peak_${v.tag}(highest);
    const float deepest = token_depth_${v.one.tag}(-lane_peak_${v.tag}(-lowest), peak, inverse_temperature);
    const float bins_in_one = ${bins - 1} / max(deepest, 1e-6f), last_bin = ${bins - 1};\
</%def>\
<%def name="fill_bins(v, floats, ints)">\
    <%steps:each_vector width="${width}" first="0" last="cols" args="count">\
        const ${floats} depth = token_depth_${v.tag}(${logits.read(width, "col", count)}, peak, inverse_temperature);
        const ${floats} scaled = depth * bins_in_one;
        ${ints} bin = convert_${ints}(scaled < last_bin ? scaled : (${floats})last_bin);
% if count:
        bin = ${ints.lane_numbers} < ${count} ? bin : (${ints})${bins};
% endif
        ${ints.of(i16).store(f"convert_{ints.of(i16)}(bin)", "bin_of + col")};
        ${floats.store(f"token_mass_{floats.tag}(depth, unit)", "mass_of + col")};\
    </%steps:each_vector>
    for (int col = 0; col < cols; col++) mass_in[bin_of[col]] += (long)mass_of[col];\
</%def>\
<%def name="search(v)">\
    ulong running = 0;
    int bin = 0;
    while (running + mass_in[bin] <= goal) running += mass_in[bin++];
    int count = 0;
    for (int first = 0; first < cols; first += ${width}) {
        uint rest = lane_bits_${v.tag}(convert_${v}(${v.of(i16).load("bin_of + first")}) == bin);
        for (; rest; rest &= rest - 1) {
            const int col = first + 31 - clz(rest & -rest);
            held[count++] = entry_of_${keys.type.tag}x1(${keys.read(1, "col")}, col);
        }
    }
    radix_sort(&held, &spare, count);
    for (int rank = 0; running <= goal; rank++) {
        token = entry_col_${keys.type.tag}x1(held[rank]);
        running += (long)mass_of[token];
    }\
</%def>\
