"""The routes of the web page, and of the actions that its buttons share with `berth lab`.

    GET  /?token=T           the page, which sends T as `Authorization: Bearer T` with each of these:
    GET  /berth/view         the current state of the cluster
    GET  /berth/why/NS/POD   the explanation of one pod
    POST /berth/fail         {"target": "worker-1"}, a node or a label selector; /berth/recover likewise
    POST /berth/use          {"pod": "default/web", "memory": "1Gi"}
    POST /berth/skip         {"duration": "5m"}
    POST /berth/scheduler    {"state": "off"}

An action returns {"message": ...}. An error is a Status, which also has `message`.
"""

from aiohttp import web

from berth.api.meta.objects import make_key
from berth.lab.realtime import RealTimeEngine
from berth.lab.resources.serialization import build_response, read_object
lazy from berth.lab import actions
lazy from berth.lab.web import page

_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # the URL contains the token
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def build_routes(engine: RealTimeEngine) -> list[web.RouteDef]:
    """Return the page's routes. `page` and `actions` are imported on first use, to keep start-up fast."""

    async def get_page(_: web.Request) -> web.Response:
        return web.Response(text=page.render_page(), content_type="text/html", headers=_PAGE_HEADERS)

    async def get_view(_: web.Request) -> web.Response:
        engine.sync_clock()
        return build_response(page.build_view(engine.cluster))

    async def get_explanation(request: web.Request) -> web.Response:
        return build_response(
            page.explain_pod(engine.cluster, make_key(request.match_info["namespace"], request.match_info["pod"]))
        )

    async def post_action(request: web.Request) -> web.Response:
        message = await actions.perform_action(engine, request.match_info["action"], await read_object(request))
        return build_response({"message": message})

    return [
        web.get("/", get_page),
        web.get("/berth/view", get_view),
        web.get("/berth/why/{namespace}/{pod}", get_explanation),
        web.post("/berth/{action}", post_action),
    ]
