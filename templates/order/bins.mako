## Draws a token from each whole row, on a CPU. `padded` is `cols` in whole vectors.
<%page args="kernel, keys, logits, uniform, tokens, has_nucleus, width, bins, digit_bits"/>\
<%namespace name="steps" file="steps.mako"/>\
<%namespace name="masses" file="masses.mako"/>\
${steps.radix_sort(keys, digit_bits)}
// Sums the masses in bins of falling logits. Only a bin in which the running mass passes a goal is sorted.
${kernel.signature} {
    ${kernel.pointers}

    const long worker = get_global_id(0);
    global ${keys.entry} *held = (global ${keys.entry} *)scratch + 2 * worker * padded, *spare = held + padded;
    global short *bin_of = all_bins + worker * padded;
    for (int row = worker; row < rows; row += workers) {
        ${find_range(logits.type.computed.vector(width))}

        long mass_in[${bins + 1}] = {0};  // the last is for the lanes past the row's end
        ${fill_bins(logits.type.computed.vector(width), f32.vector(width), i32.vector(width))}
        ulong total = 0;
        for (int bin = 0; bin < ${bins}; bin++) total += mass_in[bin];

        int rank;
% if has_nucleus:
        ulong goal = mul_hi(nucleus, total);
        for (int search = 0; search < 2; search++) {
            ${search(i16.vector(width))}
            goal = ${masses.drawn_share(uniform, "min(running, total)")};
        }
% else:
        const ulong goal = ${masses.drawn_share(uniform, "total")};
        ${search(i16.vector(width))}
% endif
        ${tokens.write(f"entry_col_{keys.type.tag}x1(held[rank])", 1, "row")}
    }
}
<%def name="find_range(v)">\
    ${v} highest = (${v})${logits.read(1, "col", col=0)}, lowest = highest;
    ${v.mask} has_nan = 0;
    for (int col = 0; col < cols; col += ${width}) {
        const ${v} found = ${logits.read(width, "col", "cols - col")};
        const ${v.mask} is_inside = ${v.mask.lane_numbers} < cols - col;
        highest = is_inside & (found > highest) ? found : highest;
        lowest = is_inside & (found < lowest) ? found : lowest;
        has_nan |= is_inside & (found != found);
    }
    const ${v.one} peak = any_lane_${v.mask.tag}(has_nan) ? NAN : lane_peak_${v.tag}(highest);
    const float deepest = token_depth_${v.one.tag}(-lane_peak_${v.tag}(-lowest), peak, coldness);
    const float bins_in_one = ${bins - 1} / max(deepest, 1e-6f);\
</%def>\
<%def name="fill_bins(v, floats, ints)">\
    for (int col = 0; col < cols; col += ${width}) {
        const ${floats} depth = token_depth_${v.tag}(${logits.read(width, "col", "cols - col")}, peak, coldness);
        const ${ints} inside = convert_${ints}(min(depth * bins_in_one, ${f32.literal(bins - 1)}));
        const ${ints} bin = ${ints.lane_numbers} < cols - col ? inside : ${bins};
        store_${ints.of(i16).tag}(convert_${ints.of(i16)}(bin), bin_of + col);
        float mass_of[${width}];
        ${floats.vstore(f"token_mass_{floats.tag}(depth, unit)", "mass_of")};
        for (int lane = 0; lane < ${width}; lane++) mass_in[bin_of[col + lane]] += (long)mass_of[lane];
    }\
</%def>\
<%def name="search(v)">\
    ulong running = 0;
    short bin = 0;
    while (running + mass_in[bin] <= goal) running += mass_in[bin++];
    int count = 0;
    for (int first = 0; first < cols; first += ${width}) {
        if (!any_lane_${v.tag}(${v.load("bin_of + first")} == bin)) continue;
        for (int col = first; col < first + ${width}; col++) {
            if (bin_of[col] == bin) held[count++] = entry_of_${keys.type.tag}x1(${keys.read(1, "col")}, col);
        }
    }
    radix_sort(&held, &spare, count);
    rank = 0;
    ${masses.walk(keys, logits, "held", "count")}\
</%def>\
