## For layouts whose `zeros`, seen along group and word, hold eight rows in a word. Each has two more defs:
##
##     nibble(n)    where row n lies in its word
##     less()       how much less than the zeros a word holds, with wrapping
<%page args="zeros"/>
<%inherit file="plain_scales.mako"/>

<%def name="zero(n, group)" filter="trim" buffered="True">
((${plus(f'(uint){zeros.read(1, "word", group=group, word=f"{n} / 8")}', self.less())}) >> 4 * ${self.nibble(n)} & 15)
</%def>

<%def name="write_zeros(zero)">\
    if (n % 8 == 0) {
        uint word = 0;
        for (int row = n; row < n + 8; row++) word |= (${zero("row", "group")} & 15U) << 4 * ${self.nibble("row")};
        ${zeros.write(plus("word", -int(self.less())), 1, "word", word="n / 8")}
    }\
</%def>
