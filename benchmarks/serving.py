"""The throughput of `multibox serve` under 32 clients on loopback, against the library's own.

    python benchmarks/serving.py [--model lite] [--picture FILE] [--seconds 5] [--rounds 5]

The library runs `Detector.map` over the same bytes. The two take turns, since a machine's speed
drifts. The clients share the machine with the server, so they are kept as light as can be.
"""

import argparse
import asyncio
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

import multibox
from multibox.model.weights.locate import SAMPLE_PHOTO

CLIENTS = 32


def until(deadline, item):
    while time.perf_counter() < deadline:
        yield item


async def client(port, content, deadline):
    """The number of answers that one connection got. Any but 200 ends the benchmark."""
    head = f"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(content)}\r\n\r\n"
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    answers = 0
    for request in until(deadline, head.encode() + content):
        writer.write(request)
        headers = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
        if not headers.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(body)
        answers += 1
    writer.close()
    return answers


async def clients(port, content, deadline):
    return sum(await asyncio.gather(*(client(port, content, deadline) for _ in range(CLIENTS))))


def measure(job, seconds, process):
    """Pictures a second, and the process's milliseconds of CPU time for each."""
    began, used = time.perf_counter(), sum(process.cpu_times()[:2])
    count = job(began + seconds)
    return count / (time.perf_counter() - began), 1000 * (
        sum(process.cpu_times()[:2]) - used
    ) / count


def compare(arguments, server, port):
    detector, content = multibox.Detector(arguments.model), arguments.picture.read_bytes()
    jobs = [
        (lambda end: sum(1 for _ in detector.map(until(end, content))), psutil.Process()),
        (lambda end: asyncio.run(clients(port, content, end)), server),
    ]
    for job, process in jobs:
        measure(job, 0.5, process)
    shares = []
    for _ in range(arguments.rounds):
        own, served = (measure(job, arguments.seconds, process) for job, process in jobs)
        shares.append(served[0] / own[0])
        print(
            f"library {own[0]:6.1f}/s ({own[1]:.1f} ms of CPU each)   "
            f"server {served[0]:6.1f}/s ({served[1]:.1f} ms)   {shares[-1]:4.0%}   "
            f"server's memory {server.memory_info().rss / 1e6:.0f} MB"
        )
    print(f"With {CLIENTS} clients, the median share is {statistics.median(shares):.0%}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="lite")
    parser.add_argument("--picture", type=Path, default=SAMPLE_PHOTO)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    command = [sys.executable, "-m", "multibox", "serve", "-m", arguments.model, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            compare(arguments, server, int(re.search(r":(\d+)", server.stdout.readline())[1]))
        finally:
            server.terminate()
