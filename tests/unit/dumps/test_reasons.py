"""Reading refusals from the segmenter's log."""

from support.ir import fusion

from fusionlab.dumps import reasons

ADD, SUM = "T1[4, 8] = T0[4, 8] + T0[4, 8];", "T2[4, r8] = reduction( T1[4, 8], op = add )"
MAX = "T3[r4] = reduction( T2[4, r8], op = max )"
WHOLE = fusion(["T0[4, 8]"], ["T3[r4]"], [ADD, SUM, MAX])
SEGMENTS = [fusion(["T0[4, 8]"], ["T2[4, r8]"], [ADD, SUM]), fusion(["T2[4]"], ["T3[r4]"], [MAX])]


def attempt(tensors, **refusals):
    exprs = "".join(f"{name}_g_float[iS0{{4}}]\n   = op( )\n" for name in tensors)
    verdicts = "".join(
        f"Scheduler _{name}_ ***rejected*** because : {text}\n" for name, text in refusals.items()
    )
    return f"**Segmenter** Considering fusion:\n{exprs}\n{verdicts}\n"


def refusal(kinds, **refusals):
    (parsed,) = reasons.attempts(attempt(["T1"], **refusals))
    return reasons.refusal(parsed, kinds)


def test_only_the_schedulers_that_could_have_taken_it_count():
    reason = refusal(
        {"reduction", "+"},
        pointwise="cannot find reference tensor",
        reduction="Inconsistent reduction root size: T3_g_float[rS9{i0}], expected: 3",
        inner_persistent="scheduler_type doesn't match with reduction type `outer`.",
    )
    assert reason.text == "their reductions are over tensors of different ranks"
    assert reason.original == "reduction: Inconsistent reduction root size: T3, expected: 3"


def test_needing_persistence_gives_way_to_why_that_failed():
    reason = refusal(
        {"reduction"}, reduction="need persistent buffers", inner_persistent="not enough registers"
    )
    assert reason.text.startswith("the persistent buffer of a reduction does not")


def test_a_refusal_without_plain_words_is_quoted():
    assert refusal({"+"}, pointwise="a new reason").text == "`a new reason`"


def test_only_a_refused_attempt_with_whole_segments_explains_them():
    refused = attempt(["T1", "T2", "T3"], reduction="Un-mapped multi-reduction")
    partial = attempt(["T2", "T3"], reduction="View may interfere")
    accepted = refused + "***Accepted*** as: inner_persistent\n"
    assert reasons.refused_groups(partial + accepted, WHOLE, SEGMENTS) == {}
    found = reasons.refused_groups(partial + refused, WHOLE, SEGMENTS)
    assert {group: reason.text for group, reason in found.items()} == {
        (0, 1): "their reductions are over different axes"
    }
