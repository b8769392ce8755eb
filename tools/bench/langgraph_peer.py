"""One durably saved turn of LangGraph's ReAct agent. Arguments: a model's URL, a folder, the history's length."""

import os
import sys
import warnings
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.prebuilt import create_react_agent

url, folder, length = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])


def read_file(path: str) -> str:
    """Read a text file."""
    return (folder / path).read_text()


warnings.simplefilter("ignore")
history = [("assistant" if index % 2 else "user", os.urandom(250).hex()) for index in range(length)]
with SqliteSaver.from_conn_string(str(folder / f"langgraph-{length}.db")) as saver:
    model = ChatOpenAI(model="m", base_url=url, api_key="none", streaming=True)
    agent = create_react_agent(model, [read_file], checkpointer=saver)
    settings = {"configurable": {"thread_id": "bench"}, "recursion_limit": 1000}
    agent.invoke({"messages": [*history, ("user", "go")]}, settings, durability="sync")
