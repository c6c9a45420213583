from forecast_assets.core.compiled import NUMBER, compiled


def test_a_loop_that_cannot_be_kept_is_still_compiled():
    made = {}
    exec("def double(value): return 2 * value", made)  # with no file, Numba finds no folder for it
    double = compiled(NUMBER)(made["double"])
    assert double(2.5) == 5
