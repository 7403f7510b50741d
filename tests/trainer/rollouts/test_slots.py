import asyncio

from trainer.rollouts.collector import Slots


def test_the_earliest_step_goes_first_and_a_cancelled_wait_costs_no_slot():
    async def main():
        slots, order = Slots(1), []

        async def work(step):
            async with slots.taken(step):
                order.append(step)
                await asyncio.sleep(0.01)

        tasks = [asyncio.create_task(work(step)) for step in (5, 4, 2, 1, 3)]
        await asyncio.sleep(0)
        tasks[2].cancel()
        await asyncio.wait(tasks, timeout=10)
        return order

    assert asyncio.run(main()) == [5, 1, 3, 4]
