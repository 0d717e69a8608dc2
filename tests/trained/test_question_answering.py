"""LangChain indexes the manual, a reranker picks a passage, and a chat model answers, all in one server."""

import re

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_ollama import ChatOllama, OllamaEmbeddings
from serving import REAL_MODEL, ROOT, Server

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUESTION = "Under which license is ingot?"


def test_a_question_is_answered_from_the_manual() -> None:
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    paragraphs = [text for page in pages for text in page.read_text("utf-8").split("\n\n")]
    prose = [text for text in paragraphs if re.match(r"[A-Za-z]", text)]
    with Server(REAL_MODEL, EMBEDDER, RERANKER, "--truncate") as server:
        address = f"http://127.0.0.1:{server.port}"
        index = InMemoryVectorStore.from_texts(prose, OllamaEmbeddings(model=EMBEDDER, base_url=address))
        found = [document.page_content for document in index.similarity_search(QUESTION, k=10)]
        body = {"model": RERANKER, "query": QUESTION, "documents": found, "top_n": 1, "truncate": True}
        passage = found[server.json("/v1/rerank", body)["results"][0]["index"]]
        assert "Apache" in passage
        chat = ChatOllama(model=REAL_MODEL, base_url=address, temperature=0, num_predict=40)
        assert "Apache" in chat.invoke(f"Context: {passage}\nQuestion: {QUESTION}\nAnswer:").content
