## Shuffles of lanes that are known at compile time.

<%def name="transpose_block(v)">
// Transposes ${v.width} vectors. Each round swaps one bit of the row's number with that bit of the lane's.
INLINE void transpose_block_${v.tag}(${v} *rows) {
% for bit in (bit for bit in (1, 2, 4, 8) if bit < v.width):
    #pragma unroll
    for (int i = 0; i < ${v.width}; i++) {
        if (i & ${bit}) continue;
        const ${v} a = rows[i], b = rows[i + ${bit}];
        rows[i] = ${_interleaved(v, bit, 0)};
        rows[i + ${bit}] = ${_interleaved(v, bit, bit)};
    }
% endfor
}
</%def>

## Every other run of `run` lanes from `first` on, of `a` and of `b` in turn.
<%def name="_interleaved(v, run, first)" filter="trim" buffered="True">
${v.join(f"{of}.s{'0123456789abcdef'[at : at + run]}" for at in range(first, v.width, 2 * run) for of in "ab")}
</%def>
