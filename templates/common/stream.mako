## The loop of a streaming kernel. Its body runs once for each vector, with `row` and `col` set,
## and is given `count`: None for a full vector, else the C text for the number of lanes left.
## `for_each_row` is C that runs before a row's vectors.
##
## A lone work-item takes adjacent vectors. The items of a larger group take turns, so their reads coalesce.
<%page args="kernel, width, index"/>

<%def name="each_vector(for_each_row='')">\
    const ${index} item = get_global_id(0);
    const ${index} first_row = item / row_items * item_rows;
    const ${index} last_row = min(first_row + item_rows, rows);
% if kernel.local_size[0] == 1:
    const ${index} first_col = item % row_items * item_cols, col_step = ${width};
    const ${index} last_col = min(first_col + item_cols, cols);
% else:
    const ${index} first_col = ${times("item % row_items", width)}, col_step = ${times("row_items", width)};
    const ${index} last_col = cols;
% endif
    for (${index} row = first_row; row < last_row; row++) {
        ${for_each_row}${index} col = first_col;
        for (; col <= last_col - ${width}; col += col_step) {
            ${caller.body(count=None)}
        }
% if width > 1:
        if (col < last_col) {
            const int count = last_col - col;
            ${caller.body(count="count")}
        }
% endif
    }\
</%def>
