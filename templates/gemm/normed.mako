## RMS normalisation of the tile's rows, by the whole work-group. `norm` is a NormedAccessor.
## A row is multiplied by two factors: a power of two, which is 1 unless its squares overflow or underflow, and the
## inverse root mean square of what that leaves.
<%page args="kernel, norm"/>

<%def name="functions()">\
% if norm:
// The factors of a row whose squares add up to `squares`.
INLINE float2 norm_factors(
    global const ${norm.type.stored} *row, ${_stride("long ")}int length, float squares, float eps) {
    const float variance = squares / length + eps;
    const float2 usual = (float2)(1, 1 / sqrt(variance));
    if (variance < INFINITY && variance >= FLT_MIN / (FLT_EPSILON * FLT_EPSILON)) return usual;

    float peak = sqrt(eps);
    #pragma nounroll
    for (int k = 0; k < length; k++) peak = fmax(peak, fabs(${norm.plain.read_from("row", 1, "depth", "k")}));
    if (isnan(squares) || isinf(peak)) return usual;  // no scaling mends these
    const float unit = inverse_power_of_two_f32x1(peak);
    float sum = 0, lost = 0;  // by Kahan's method, as one item adds up the whole row
    #pragma nounroll
    for (int k = 0; k < length; k++) {
        const float value = ${norm.plain.read_from("row", 1, "depth", "k")} * unit;
        const float term = value * value - lost, next = sum + term;
        lost = next - sum - term;
        sum = next;
    }
    return (float2)(unit, 1 / sqrt(sum / length + eps * unit * unit));
}

% endif
</%def>

<%def name="_stride(type='')" buffered="True">\
% if not norm.is_unit("depth") and not norm.is_broadcast("depth"):
${type}${norm.stride("depth")}, \
% endif
</%def>

## Declares `norms[]`, and the same factors as `row<r>_norm`.
<%def name="prepare(tile)">\
% if norm:
    ${_find_factors(tile, kernel.local_size[0], min(16, kernel.local_size[0]))}\
    const float2 ${", ".join(f"row{r}_norm = norms[{r}]" for r in range(tile.rows))};
    % if norm.copy:
    ${_store(tile, kernel.local_size[0])}\
    % endif
% endif
</%def>

<%def name="_find_factors(tile, items, adders)">\
    local float squares[${tile.rows}][${items}];
    local float2 norms[${tile.rows}];
    for (int r = 0; r < ${tile.rows}; r++) {
        global const ${norm.type.stored} *source = ${norm.at(row=tile.row("r"), depth=0)};
        float4 sums = 0;
        for (int k = 4 * get_local_id(0); k < length; k += ${4 * items}) {
            const float4 values = ${norm.plain.read_from("source", 4, "depth", "k", _count(tile))};
            sums += values * values;
        }
        squares[r][get_local_id(0)] = lane_sum_f32x4(sums);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_local_id(0); i < ${tile.rows * adders}; i += ${items}) {
        local float *own = &squares[${over("i", adders)}][${modulo("i", adders)}];
        for (int other = ${adders}; other < ${items}; other += ${adders}) *own += own[other];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = get_local_id(0); r < ${tile.rows}; r += ${items}) {
        float sum = 0;
        for (int other = 0; other < ${adders}; other++) sum += squares[r][other];
        norms[r] = norm_factors(${norm.at(row=tile.row("r"), depth=0)}, ${_stride()}length, sum, eps);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
</%def>

<%def name="_store(tile, items)">\
    // The first work-group of these rows also writes the norm's own result.
    for (int r = 0; across == 0 && r < min(${tile.rows}, M - row); r++) {
        global const ${norm.type.stored} *source = ${norm.at(row="row + r", depth=0)};
        const float2 source_norm = norms[r];
        for (int k = 4 * get_local_id(0); k < length; k += ${4 * items}) {
            const float4 values = ${norm.read_from("source", 4, "depth", "k", _count(tile))};
            ${norm.copy.write("values", 4, "depth", _count(tile), row="row + r", depth="k")}
        }
    }
</%def>

<%def name="_count(tile)" buffered="True">${"length - k" if tile.depth.is_ragged else ""}</%def>
