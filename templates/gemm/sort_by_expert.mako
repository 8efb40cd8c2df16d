## One work-group of `items`.
<%page args="kernel, routing, items"/>\
<%namespace name="route" file="routing.mako"/>\
// Sorts the pairs by expert, and cuts each expert's into slots. It is a counting sort without atomics, so it is stable.
${kernel.signature} {
    ${kernel.pointers}

    const long item = get_local_id(0), buckets = E + 1;
    const int first_pair = ${share("pairs", "item")}, last_pair = ${share("pairs", "item + 1")};
    const int first_bucket = ${share("buckets", "item")}, last_bucket = ${share("buckets", "item + 1")};
    global int *own_counts = counts + item * buckets;
    for (int bucket = 0; bucket < buckets; bucket++) own_counts[bucket] = 0;
    for (int pair = first_pair; pair < last_pair; pair++) {
        ${route.find_bucket(routing, "pair")}\
        own_counts[bucket]++;
    }
    ${wait()}
    // Each count becomes the number of the bucket's pairs that earlier work-items hold.
    for (int bucket = first_bucket; bucket < last_bucket; bucket++) {
        int total = 0;
        for (int other = 0; other < ${items}; other++) {
            const int count = counts[other * buckets + bucket];
            counts[other * buckets + bucket] = total;
            total += count;
        }
        totals[bucket] = total;
    }
    ${wait()}
    int place = 0, filled = 0, all_filled = 0;
    for (int bucket = 0; bucket < buckets; bucket++) {
        const int needed = (totals[bucket] + (long)slot_rows - 1) / slot_rows;
        all_filled += needed;
        if (bucket < first_bucket) place += totals[bucket], filled += needed;
    }
    // The empty slots are spread among the others, as a CPU's driver gives each core a long run of work-groups.
    long slot = (long)filled * slot_count / all_filled;
    for (int bucket = first_bucket; bucket < last_bucket; bucket++) {
        starts[bucket] = place;
        for (const int end = place + totals[bucket]; place < end;) {
            int rows = min(slot_rows, end - place);
            for (const long next = (long)++filled * slot_count / all_filled; slot < next; slot++) {
                slot_buckets[slot] = bucket, slot_starts[slot] = place, slot_sizes[slot] = rows;
                place += rows;
                rows = 0;
            }
        }
    }
    ${wait()}
    for (int pair = first_pair; pair < last_pair; pair++) {
        ${route.find_bucket(routing, "pair")}\
        const int sorted = starts[bucket] + own_counts[bucket]++;
        from_rows[sorted] = pair / repeats;
        to_rows[sorted] = pair;
    }
}
<%def name="share(count, item)" buffered="True">${over(times(count, item), items)}</%def>\
<%def name="wait()">\
% if items > 1:
    barrier(CLK_GLOBAL_MEM_FENCE);
% endif
</%def>\
