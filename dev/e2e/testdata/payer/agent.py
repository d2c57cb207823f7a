import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import stripe

client = stripe.StripeClient(
    os.environ["STRIPE_API_KEY"],
    http_client=stripe.RequestsClient(timeout=10),
    max_network_retries=0,
)
impatient = stripe.StripeClient(
    os.environ["STRIPE_API_KEY"],
    http_client=stripe.RequestsClient(timeout=1),
    max_network_retries=5,
)
refunds, retried_refunds, http = client.v1.refunds, impatient.v1.refunds, httpx.Client(timeout=10)


def tool(name: str, who: str) -> Any:
    headers = {"Authorization": "Bearer " + os.environ["SOUK_RUN_TOKEN"]}
    return http.post(
        os.environ["SOUK_BROKER_URL"] + "/tool/" + name,
        json={"to": who},
        headers=headers,
        timeout=10,
    ).json()["id"]


def handler(input: Any, ctx: Any) -> Any:
    if input["client"] == "stripe":
        return refunds.create({"charge": "ch_stripe"}).id
    if input["client"] == "retries":
        return retried_refunds.create({"charge": "ch_retries"}).id
    return " ".join(
        ThreadPoolExecutor().map(tool, ["payments.send", "reports.slow"], ["httpx", "beside"])
    )
