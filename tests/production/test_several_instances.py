from tests.support.serving import serving


async def test_instances_with_no_shared_store_refuse_to_continue_a_response(fake):
    async with serving(fake.url, response_store={"several_instances": True}) as gateway:
        first = await gateway.http.post("/v1/responses", json={"input": "Hello.", "max_output_tokens": 16})
        again = {"input": "Go on.", "previous_response_id": first.json()["id"]}
        refusal = await gateway.http.post("/v1/responses", json=again)
    assert refusal.status_code == 400
    assert "several instances, and `response_store.url`" in refusal.json()["error"]["message"]
