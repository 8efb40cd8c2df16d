## The parts of the kernels that work through local memory. A group holds one block of lines and walks others, which
## it brings into `staged`. An item's tile of scores is its `cells`: held lines from `own` on, by walked ones from
## `lane` on, `across` apart. Its sums belong to the same held lines, and to the vectors from `lane` on.
<%page args="vec, real, mask, windowed, down, across, item_held, item_walked, cells"/>
<%namespace name="cache" file="cache.mako"/>
<%namespace name="scores" file="scores.mako"/>
<%namespace name="steps" file="steps.mako"/>

<%def name="enter()">\
    const int item = get_local_id(0), lane = ${modulo("item", across)};
    const int own = ${times(over("item", across), item_held)};
% if mask:
    local int wanted;
    if (item == 0) wanted = -1;
    barrier(CLK_LOCAL_MEM_FENCE);
% endif
</%def>

## Runs its body for each vector of a block of `lines`, with `j` and `c` set. Neighbouring items take neighbours.
<%def name="each_place(lines, depth)">\
% if depth:
    for (int i = item; i < ${lines * -(-depth // vec.width)}; i += ${down * across}) {
        const int j = ${over("i", -(-depth // vec.width))}, c = ${modulo("i", -(-depth // vec.width))};
        ${caller.body()}
    }\
% endif
</%def>

## Lines past `last` repeat it. The statement `then` may change each `value`.
<%def name="stage(array, depth, target, lines, first, last, then=None)">\
    <%self:each_place lines="${lines}" depth="${depth}">\
        const int row = min(${first} + j, ${last}), d = ${times("c", vec.width)};
        ${steps.find_line(array, "row")}
        ${vec} value = \
${cache.decoded(array, capture(steps.read, array, "line", "d", depth if depth % vec.width else None), "row")};
% if then:
        ${then}
% endif
        ${target}[j][c] = value;\
    </%self:each_place>\
</%def>

## Declares what scores.mako needs to mask the tile's row `n`. It sees no key from `end` on.
<%def name="find_row(n, row, end)">\
    const int row${n} = ${row}, until${n} = min(${scores.until(f"row{n}")}, ${end});
% if windowed:
    const int since${n} = ${scores.since(f"row{n}")};
% endif
% if mask:
    global const ${mask.type.stored} *mask${n} = ${scores.mask_line(f"row{n}")};
% endif
</%def>

<%def name="read_biases()">\
% for cell in cells if mask else ():
    const ${real} bias${cell.name} = ${scores.bias(real, f"mask{cell.row}", f"min(key{cell.key}, length - 1)")};
% endfor
</%def>

## Reads the tile's part of the mask, and passes over the block at `start` if no item sees any of it.
<%def name="survey(start)">\
% if mask:
    bool is_seen = false;
    ${read_biases()}\
    % for cell in cells:
    is_seen |= ${scores.sees(f"key{cell.key}", f"since{cell.row}", f"until{cell.row}", f"bias{cell.name}")};
    % endfor
    if (is_seen) atomic_xchg(&wanted, ${start});
    barrier(CLK_LOCAL_MEM_FENCE);
    const bool is_wanted = wanted == ${start};
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!is_wanted) continue;
% endif
</%def>

## Sets `name` of each cell to the product of its line in `held` with its line in `staged`.
<%def name="meet(name, held, depth)">\
    ${real} ${", ".join(f"{name}{cell.name} = 0" for cell in cells)};
    #pragma unroll 4  // unrolled further, its loads take all the registers
    for (int c = 0; c < ${-(-depth // vec.width)}; c++) {
% for w in range(item_walked):
        const ${vec} b${w} = staged[${plus("lane", w * across)}][c];
% endfor
% for cell in cells:
    % if cell.walked == 0:
        const ${vec} a${cell.held} = ${held}[${plus("own", cell.held)}][c];
    % endif
    % for n in range(vec.width):
        ${name}${cell.name} += ${vec.lane(f"a{cell.held}", n)} * ${vec.lane(f"b{cell.walked}", n)};
    % endfor
% endfor
    }\
</%def>

<%def name="hook()">\
% for name, _, _, row, key in cells:
    score${name} = ${scores.hook(real, f"score{name}", f"key{key}", f"since{row}", f"until{row}", f"bias{name}")};
% endfor
</%def>

<%def name="weight(cell)">weights[${plus("own", cell.held)}][${plus("lane", cell.walked * across)}]</%def>

## Runs its body for each of an item's sums, which it names by the held line `h` and by `c`.
<%def name="each_sum(depth)">\
% for h in range(item_held):
    % for c in range(-(-depth // (across * vec.width))):
    ${caller.body(h=h, c=c)}
    % endfor
% endfor
</%def>

<%def name="declare_sums(name, depth)">\
    <%self:each_sum depth="${depth}" args="h, c">${vec} ${name}${h}_${c} = 0;</%self:each_sum>\
</%def>

## Adds the first `count` lines of `staged` under `weights` to the sums `name`.
<%def name="weigh(name, depth, skips_zeros=False)">\
    for (int j = 0; j < count; j++) {
% for c in range(-(-depth // (across * vec.width))):
        const ${vec} b${c} = staged[j][min(${plus("lane", c * across)}, ${(depth - 1) // vec.width})];
    % for h in range(item_held):
        % if skips_zeros:
        if (weights[${plus("own", h)}][j] != 0) ${name}${h}_${c} += weights[${plus("own", h)}][j] * b${c};
        % else:
        ${name}${h}_${c} += weights[${plus("own", h)}][j] * b${c};
        % endif
    % endfor
% endfor
    }\
</%def>

## Runs its body for each of the item's vectors of a line, with `d` set. It gets the sum's `c`, and the `cut`.
<%def name="each_column(depth)">\
% for c in range(-(-depth // (across * vec.width))):
    if (${plus("lane", c * across)} < ${-(-depth // vec.width)}) {
        const int d = ${times(plus("lane", c * across), vec.width)};
        ${caller.body(c=c, cut=depth if depth % vec.width else None)}
    }
% endfor
</%def>
