from concurrent.futures import ThreadPoolExecutor

from ttml.device.engines.numpy import blas


def thread_counts():
    return {each["num_threads"] for each in blas.libraries().info()}


def test_the_limit_holds_in_any_thread_and_is_lifted_afterwards():
    seen = []
    with ThreadPoolExecutor(2) as pool:
        before = thread_counts()
        blas.serially(lambda: seen.append(thread_counts()))
        list(pool.map(blas.serially, [lambda: seen.append(thread_counts())] * 6))
    assert seen == [{1} if before else set()] * 7
    assert thread_counts() == before
