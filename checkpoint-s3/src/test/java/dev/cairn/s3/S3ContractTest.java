package dev.cairn.s3;

import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.S3Server;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;

/** The contract on s3proxy, or below the s3:// URI that {@code -Dcairn.test.store} gives. */
class S3ContractTest extends StorageContract {
  private static S3Server server;

  @BeforeAll
  static void start() throws Exception {
    server = S3Server.s3proxy();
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
