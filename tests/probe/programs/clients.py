"""Calls the scorer with each client: once well, once refused, and once to wait for ever. usage: clients.py URL"""

import asyncio
import contextlib
import sys
import threading
import urllib.request

import aiohttp
import httpx
import openai
import requests


def by_requests(url):
    requests.post(url, timeout=(3, 500))


def by_urllib(url):
    urllib.request.urlopen(url, data=b"", timeout=500).read()


def by_httpx(url):
    httpx.post(url, timeout=500)


def by_openai(url):
    openai.OpenAI(base_url=url, api_key="none", timeout=500, max_retries=0).post(url, cast_to=object)


async def by_async_httpx(url):
    async with httpx.AsyncClient(timeout=500) as client:
        await client.post(url)


async def by_aiohttp(url):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(500)) as session:
        await session.post(url)


async def by_async_openai(url):
    await openai.AsyncOpenAI(base_url=url, api_key="none", timeout=500, max_retries=0).post(url, cast_to=object)


async def behind_a_full_pool(url):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)) as session:
        await asyncio.gather(session.post(url), session.post(url))


def call(client, actions=("200", "503", "silent")):
    for action in actions:
        with contextlib.suppress(urllib.error.HTTPError, openai.APIStatusError):
            if awaitable := client(f"{sys.argv[1]}/{action}/{client.__name__}?key=hunter2"):
                asyncio.run(awaitable)


for client in (by_requests, by_urllib, by_httpx, by_openai, by_async_httpx, by_aiohttp, by_async_openai):
    threading.Thread(target=call, args=(client,)).start()
call(behind_a_full_pool, ["silent"])
