## Merges pairs of sorted runs, and keeps `merged` entries of each pair. Only a row's last run may be short.
<%page args="kernel, keys, results, item_entries, index"/>\
<%namespace name="steps" file="steps.mako"/>\
// Each work-item finds by bisection how far into both runs its part of the result begins, and merges from there.
${kernel.signature} {
    ${kernel.pointers}

    const ${index} item = get_global_id(0);
    const int row = item / pair_items / pairs, pair = item / pair_items % pairs;
    if (row >= rows) return;
    global const ${keys.entry} *a = (global const ${keys.entry} *)source + (long)row * source_cols + 2 * pair * run;
    const int left = source_cols - 2 * pair * run, a_count = min(run, left), b_count = min(run, left - a_count);
    global const ${keys.entry} *b = a + a_count;
    const int first = item % pair_items * ${item_entries};
    const int last = min(first + ${item_entries}, min(merged, a_count + b_count));

    int i = max(0, first - b_count);
    for (int end = min(first, a_count); i < end;) {
        const int middle = (i + end) / 2;
        if (precedes_${keys.type.tag}x1(a[middle], b[first - middle - 1])) i = middle + 1;
        else end = middle;
    }
    for (int rank = first; rank < last; rank++) {
        const ${keys.entry} from_a = i < a_count ? a[i] : (${keys.entry})ULONG_MAX;
        const ${keys.entry} from_b = rank - i < b_count ? b[rank - i] : (${keys.entry})ULONG_MAX;
        const bool takes_a = precedes_${keys.type.tag}x1(from_a, from_b);
        i += takes_a;
        ${steps.emit(keys, results, "takes_a ? from_a : from_b", "pair * merged + rank")}
    }
}
