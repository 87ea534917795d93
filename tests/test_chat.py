THINK_THEN_ANSWER = "/think\nAdd them.<|im_end|>\n<|im_start|>assistant\nFour.<|im_end|><|endofturn|>"


async def test_reasoning_and_answer_are_split(gateway):
    message = (await gateway.chat(THINK_THEN_ANSWER)).json()["choices"][0]["message"]
    assert (message["reasoning"], message["reasoning_content"], message["content"]) == (
        "Add them.",
        "Add them.",
        "Four.",
    )
