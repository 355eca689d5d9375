def tripled(x):
    return 3 * x
