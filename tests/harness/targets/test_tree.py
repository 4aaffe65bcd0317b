import os

import trio

from harness.targets.process.tree import Launch, open_tree


def test_a_request_that_is_cancelled_leaves_no_reply_for_the_next():
    async def main():
        async with open_tree(print) as tree:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(tree.run, Launch(["/absent"], {}, "/"))
                while not tree._requests:
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            return await tree.run(Launch(["sh", "-c", "exit 7"], dict(os.environ), "/"))

    assert trio.run(main) == 7
