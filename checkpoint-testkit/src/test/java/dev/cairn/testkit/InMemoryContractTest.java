package dev.cairn.testkit;

import dev.cairn.spi.Backend;

class InMemoryContractTest extends StorageContract {
  @Override
  protected Backend newBackend() {
    return new InMemoryBackend();
  }
}
