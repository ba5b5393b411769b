"""Reasons for cuts and misses, and the other findings, on the real compiler."""

import pytest
from support.command import found, launches, line_of, run_cases

BODY = """
def start(fd, *shapes, dtype=torch.float32):
    fd.given = [cuda(*shape, dtype=dtype) for shape in shapes]
    return map(fd.from_pytorch, fd.given)

def finish(fd, *outputs):
    for output in outputs:
        fd.add_output(output)
    return fd.given

@case
def plain(fd):
    x, y = start(fd, (2048, 2048), (2048, 2048), dtype=torch.half)
    return finish(fd, fd.ops.cast(fd.ops.add(x, y), torch.half))

@case
def two_reductions(fd):
    (x,) = start(fd, (64, 128, 512))
    return finish(fd, fd.ops.max(fd.ops.sum(x, [2]), [0]))

@case
def long_rows(fd):
    (x,) = start(fd, (64, 1 << 22))
    return finish(fd, fd.ops.sub(x, fd.ops.broadcast(fd.ops.max(x, [1]), [False, True])))

@case
def hinted(fd):
    (x,) = start(fd, (2048, 2048))
    return finish(fd, fd.ops.neg(fd.ops.segment_set(fd.ops.exp(x))))  # hint

@case
def hinted_output(fd):
    (x,) = start(fd, (2048, 2048))
    held = fd.ops.segment_set(fd.ops.exp(x))
    return finish(fd, held, fd.ops.neg(held))

@case
def around_a_product(fd):
    x, w = start(fd, (1024, 1024), (1024, 1024))
    before = fd.ops.exp(fd.ops.add(x, w))
    return finish(fd, fd.ops.add(fd.ops.matmul(before, w), before))

@case
def top_then_sum(fd):
    (x,) = start(fd, (64, 512))
    values, indices = fd.ops.topk(fd.ops.neg(x), fd.define_scalar(8), 1, True, True)
    return finish(fd, fd.ops.exp(values), indices)

@case
def experts(fd):
    x, w = start(fd, (64, 32), (3, 32, 16), dtype=torch.bfloat16)
    offsets = torch.tensor([16, 32, 64], dtype=torch.int32, device="cuda")
    fd.add_output(fd.ops.grouped_mm(x, w, fd.from_pytorch(offsets)))
    return [*fd.given, offsets]

@case
def apart(fd):
    x, y = start(fd, (64,), (32,))
    return finish(fd, fd.ops.exp(x), fd.ops.exp(y))

@case
def apart_beside_a_view(fd):
    x, y, z = start(fd, (64,), (32,), (4, 4))
    return finish(fd, fd.ops.exp(x), fd.ops.exp(y), fd.ops.permute(z, [1, 0]))

@case
def apart_before_products(fd):
    x, y = start(fd, (64, 32), (64, 32))
    turned = [fd.ops.permute(fd.ops.mul(each, each), [1, 0]) for each in (x, y)]
    return finish(fd, *(fd.ops.matmul(each, x) for each in turned))

@case
def apart_keeping_dims(fd):
    x, y = start(fd, (64, 32), (64, 32))
    return finish(fd, fd.ops.sum(x, [1], True), fd.ops.sum(y, [1], keepdim=True))

@case
def rows_and_columns(fd):
    (x,) = start(fd, (4096, 1024))
    rows = fd.ops.div(x, fd.ops.sum(fd.ops.exp(x), [1], keepdim=True))
    return finish(fd, fd.ops.sub(rows, fd.ops.max(x, [0], keepdim=True)))

@case
def heads(fd):
    q, k = start(fd, (4, 512, 16, 64), (4, 512, 16, 64))
    q, k = fd.ops.permute(q, [0, 2, 1, 3]), fd.ops.permute(k, [0, 2, 3, 1])
    return finish(fd, fd.ops.matmul(q, k))

@case
def small_operand_with_bias(fd):
    fd.given = [cuda(64, 2048)[:, ::2], cuda(4096, 1024), cuda(4096)]
    return finish(fd, fd.ops.linear(*map(fd.from_pytorch, fd.given)))

@case
def biased(fd):
    return finish(fd, fd.ops.linear(*start(fd, (8, 64, 32), (1, 32), (1,))))

@case
def siblings(fd):
    (x,) = start(fd, (2048, 2048))
    return finish(fd, fd.ops.tanh(x), fd.ops.erf(x), fd.ops.segment_set(x))

@case
def view(fd):
    (x,) = start(fd, (2048, 2048))
    return finish(fd, fd.ops.permute(fd.ops.reshape(x, [4096, 1024]), [1, 0]))

@case
def copied(fd):
    (x,) = start(fd, (16, 512, 512))
    return finish(fd, fd.ops.reshape(fd.ops.permute(x, [1, 0, 2]), [8192, 512]))

@case
def embedded(fd):
    (table,) = start(fd, (30000, 768))
    fd.given.append(torch.randint(30000, (8, 128), device="cuda"))
    rows = fd.ops.embedding_fwd(fd.from_pytorch(fd.given[1]), table)  # aten
    return finish(fd, fd.ops.neg(rows))

@case
def filled(fd):
    (x,) = start(fd, (1 << 24,))
    return finish(fd, fd.ops.sum(x, [0]))

@case(n=[2**20 + 1, 1025])
def odd(fd, n):
    (x,) = start(fd, (n,))
    return finish(fd, fd.ops.neg(x))

@case
def with_statistics(fd):
    (x,) = start(fd, (2048, 2048), dtype=torch.half)
    wide = fd.ops.cast(x, torch.float)
    return finish(fd, fd.ops.cast(fd.ops.exp(wide), torch.half), fd.ops.sum(wide, [1]))

@case
def crowded(fd):
    rows = list(start(fd, *[(1024, 8192)] * 3, dtype=torch.double))
    for _ in range(2):
        rows = [fd.ops.pow(fd.ops.lgamma(a), b) for a, b in zip(rows, rows[1:] + rows[:1])]
        rows = [fd.ops.div(a, fd.ops.broadcast(fd.ops.sum(a, [1]), [False, True])) for a in rows]
    return finish(fd, *rows)
"""


@pytest.fixture(scope="module")
def ran(folder):
    return run_cases(folder, BODY, "--fail-on", "repeated-read,view_copy")


def reasons(result):
    return {(cut["producer"], cut["consumer"]): cut["reason"] for cut in result["cuts"]}


class TestReasons:
    def test_a_cut_has_the_refusal_of_the_schedulers_that_could_have_applied(self, ran):
        (cut,) = ran["two_reductions"]["cuts"]
        assert (cut["bytes"], cut["reason"]["source"]) == (64 * 128 * 4, "refused")
        assert cut["reason"]["text"] == "their reductions are over tensors of different ranks"
        quoted = [line.partition(":")[0] for line in cut["reason"]["original"].splitlines()]
        assert quoted == ["reduction", "inner_outer_persistent"]
        assert "Inconsistent reduction root size" in ran.report

    def test_an_op_that_needs_an_inner_and_an_outer_reduction(self, ran):
        (reason,) = reasons(ran["rows_and_columns"]).values()
        assert reason["text"] == (
            "an inner and an outer reduction share a kernel only if no op depends on both"
        )

    def test_the_refusal_beside_an_op_with_two_results_is_found(self, ran):
        for cut in ran["top_then_sum"]["cuts"]:
            assert cut["reason"]["source"] == "refused"
            assert "only sizes that the definition fixes" in cut["reason"]["text"]
        assert "gatherTopK" in [launch["name"] for launch in launches(ran["top_then_sum"])]

    def test_a_row_that_does_not_fit(self, ran):
        assert "buffer of a reduction does not fit" in reasons(ran["long_rows"])[0, 1]["text"]

    def test_a_hint_is_named_with_its_line(self, ran):
        (reason,) = reasons(ran["hinted"]).values()
        assert reason["source"] == "hint"
        assert f"line {line_of(BODY, '# hint')}" in reason["text"]

    def test_a_product_stands_alone_and_so_parts_its_neighbours(self, ran):
        why = reasons(ran["around_a_product"])
        assert "matrix product" in why[0, 1]["text"]
        assert "matrix product" in why[1, 2]["text"]
        assert (why[0, 2]["source"], why[0, 2]["text"]) == (
            "between",
            "segment 1 has to run between them",
        )

    @pytest.mark.parametrize(
        ("case", "source", "text"),
        [
            ("apart", "refused", "they share no tensor"),
            ("apart_beside_a_view", "asked", "they share no tensor"),
            ("apart_before_products", "asked", "they share no tensor"),
            ("apart_keeping_dims", "asked", "they share no tensor"),
            ("siblings", "accepted", "one `pointwise` segment"),
        ],
    )
    def test_a_miss_says_whether_it_was_tried(self, ran, case, source, text):
        (miss,) = found(ran[case])
        assert miss["reason"]["source"] == source
        assert text in miss["reason"]["text"]


class TestKinds:
    @pytest.mark.parametrize(
        ("case", "kinds"),
        [
            ("hinted", ["large-intermediate"]),
            ("long_rows", ["repeated-read"]),
            ("copied", []),  # its output's layout needs the copy
            ("heads", ["view-copy"]),
            ("biased", []),  # ATen may copy the bias, which is no view
            ("embedded", ["large-intermediate", "aten-fallback"]),
            ("plain", []),
            ("two_reductions", []),  # its intermediate is small
            ("hinted_output", []),  # an output has to be written anyway
            ("siblings", ["horizontal-miss"]),  # which says all about the second read
            ("view", []),
            ("filled", []),  # ATen's fill belongs to the generated reduction
            ("with_statistics", []),  # a small float output beside a half one
        ],
    )
    def test_each_is_found_and_stays_quiet(self, ran, case, kinds):
        assert [finding["kind"] for finding in ran[case]["findings"]] == kinds

    def test_a_product_is_no_fallback(self, ran):
        assert not found(ran["around_a_product"], "aten-fallback")

    def test_only_a_large_kernel_is_missed_for_not_vectorizing(self, ran):
        odd = [result for result in ran.results if result["case"] == "odd"]
        assert [len(found(result, "not-vectorized")) for result in odd] == [1, 0]

    def test_spills_are_read_from_ptxas(self, ran):
        (spill,) = found(ran["crowded"], "register-spill")
        assert ran["crowded"]["segments"][spill["segments"][0]]["launches"][-1]["spill_bytes"] > 0

    def test_each_has_its_lines_and_cost(self, ran):
        assert found(ran["embedded"], "aten-fallback")[0]["lines"] == [line_of(BODY, "# aten")]
        assert ran["hinted"]["findings"][0]["bytes_saved"] == 2 * 2048 * 2048 * 4
        assert ran["long_rows"]["findings"][0]["bytes_saved"] == 64 * 4 << 22
        assert 0.3 < ran["long_rows"]["findings"][0]["share"] < 0.4

    def test_the_copies_before_a_product_are_counted(self, ran):
        (copied,) = ran["heads"]["findings"]
        assert (copied["launches_saved"], copied["bytes_saved"]) == (2, 2 * 2 * 4 << 21)
        (small,) = ran["small_operand_with_bias"]["findings"]
        assert (small["launches_saved"], small["bytes_saved"]) == (1, 2 * 4 * 64 * 1024)

    def test_the_report_says_what_a_fill_is_for(self, ran):
        assert "1 ATen fill: before each launch, nvFuser zeroes" in ran.report

    def test_a_grouped_products_offsets_are_replayed(self, ran):
        assert ran["experts"]["error"] is None
        assert "torch.tensor([16, 32, 64], dtype=torch.int32" in ran["experts"]["script"]

    def test_fail_on_takes_them(self, ran):
        assert ran.status == 1
        assert all(result["status"] == "ok" for result in ran.results)
