package dev.cairn.gcs;

import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.GcsServer;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;

/** The contract on our own server, or below the gs:// URI that {@code -Dcairn.test.store} gives. */
class GcsContractTest extends StorageContract {
  private static GcsServer server;

  @BeforeAll
  static void start() throws IOException {
    server = new GcsServer();
  }

  @AfterAll
  static void stop() {
    server.close();
  }

  @Override
  protected Backend newBackend() throws IOException {
    return Backends.open(StoreUri.parse(server.scratchUri()));
  }
}
