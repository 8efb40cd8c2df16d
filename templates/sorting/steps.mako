## What the sorting kernels share. `keys` is a Keys of clkern/kernels/sorting/keys.py.

## A loop over `col`. Its body is given `count`: None for a full vector, else the C text for the number of lanes left.
<%def name="each_vector(width, first, last)">\
    {
        int col = ${first};
        for (; col <= ${last} - ${width}; col += ${width}) {
            ${caller.body(count=None)}
        }
        if (col < ${last}) {
            ${caller.body(count=f"{last} - col")}
        }
    }\
</%def>

## A vector of keys from `col` on. Lanes from `count` on are the largest key, which precedes none.
<%def name="padded_keys(keys, width, col, count)" filter="trim" buffered="True">
% if count and width > 1:
${keys.type.vector(width).mask.lane_numbers} < (int)(${count})
    ? ${keys.read(width, col, count)}
    : (${keys.type.vector(width)})-1
% else:
${keys.read(width, col)}
% endif
</%def>

## Stores an entry at `rank` of its row: in `target`, or else as a value and an index in the two `results`.
<%def name="emit(keys, results, entry, rank)">\
% if results:
    const int origin = entry_col_${keys.type.tag}x1(${entry});
    ${results[0].write(keys.source.read(1, "col", col="origin"), 1, "col", col=rank)}
    ${results[1].write("origin", 1, "col", col=rank)}\
% else:
    ((global ${keys.entry} *)target)[(long)row * target_cols + ${rank}] = ${entry};\
% endif
</%def>

<%def name="radix_sort(keys, digit_bits)">\
// Sorts the entries at `*held` by key, lowest digit first, keeping ties in order. It may swap the two pointers.
INLINE void radix_sort(global ${keys.entry} **held, global ${keys.entry} **spare, int count) {
% for shift in range(0, keys.bits, digit_bits):
    int slots${shift}[${2**digit_bits}] = {0};
% endfor
    for (int i = 0; i < count; i++) {
% for shift in range(0, keys.bits, digit_bits):
        slots${shift}[${_digit(keys, "(*held)[i]", shift, digit_bits)}]++;
% endfor
    }
% for shift in range(0, keys.bits, digit_bits):
    if (slots${shift}[${_digit(keys, "**held", shift, digit_bits)}] < count) {
        for (int digit = 0, first = 0; digit < ${2**digit_bits}; digit++) {
            const int size = slots${shift}[digit];
            slots${shift}[digit] = first;
            first += size;
        }
        global ${keys.entry} *from = *held, *to = *spare;
        for (int i = 0; i < count; i++) {
            const ${keys.entry} entry = from[i];
            to[slots${shift}[${_digit(keys, "entry", shift, digit_bits)}]++] = entry;
        }
        *held = to, *spare = from;
    }
% endfor
}
</%def>

<%def name="_digit(keys, entry, shift, digit_bits)">\
entry_key_${keys.type.tag}x1(${entry})${f" >> {shift}" if shift else ""} & ${2**digit_bits - 1}\
</%def>

## `mass` and `likely`, what min_p keeps, are both heads of the ranking, so the smaller is what both keep.
<%def name="drawn_share(uniform, mass, has_min_p)">\
share_of_${uniform.type.computed.tag}x1(${uniform.read(1, "row")}, ${f"min({mass}, likely)" if has_min_p else mass})\
</%def>
