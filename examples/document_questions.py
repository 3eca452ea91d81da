"""Answer from retrieved documents, or abstain. Usage: document_questions.py [MODEL]"""

import sys

from langchain_core.documents import Document
from langchain_core.runnables import RunnablePassthrough

from entro_graph import create_reasoning_graph

DOCUMENTS = [
    Document("The museum opens at 9:00 and has 14 galleries.", metadata={"source": "museum.md"}),
    Document("The library lends up to 12 books per reader.", metadata={"source": "library.md"}),
]


def retrieve_documents(question: str) -> list[Document]:
    """Match on the file name; any LangChain retriever fits here."""
    return [document for document in DOCUMENTS if document.metadata["source"].removesuffix(".md") in question]


chain = {"question": RunnablePassthrough(), "documents": retrieve_documents} | create_reasoning_graph(*sys.argv[1:])
for question in ("How many galleries does the museum have?", "Who founded the library?"):
    result = chain.invoke(question)
    print(f"{question} -> {result['answer']} ({result['status']})")
