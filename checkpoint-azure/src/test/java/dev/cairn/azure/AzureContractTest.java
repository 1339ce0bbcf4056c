package dev.cairn.azure;

import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.Azurite;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;

/** The contract on Azurite, or below the az:// URI that {@code -Dcairn.test.store} gives. */
@Tag("external")
class AzureContractTest extends StorageContract {
  private static Azurite server;

  @BeforeAll
  static void start() throws IOException {
    server = new Azurite();
  }

  @AfterAll
  static void stop() throws IOException {
    server.close();
  }

  @Override
  protected Backend newBackend() throws IOException {
    return Backends.open(StoreUri.parse(server.scratchUri()));
  }
}
