## Moves between the lanes of vectors.

<%def name="turn_block(v)">
// Transposes ${v.width} vectors. Each round parts the even lanes of two neighbours from their odd lanes.
INLINE void turn_block_${v.tag}(${v} *rows) {
% if v.width > 1:
    #pragma unroll
    for (int bit = 1; bit < ${v.width}; bit *= 2) {
    % for pair in range(v.width // 2):
        const ${v} a${pair} = rows[${2 * pair}], b${pair} = rows[${2 * pair + 1}];
    % endfor
    % for pair in range(v.width // 2):
        rows[${pair}] = (${v})(a${pair}.even, b${pair}.even);
        rows[${pair + v.width // 2}] = (${v})(a${pair}.odd, b${pair}.odd);
    % endfor
    }
% endif
}
</%def>
