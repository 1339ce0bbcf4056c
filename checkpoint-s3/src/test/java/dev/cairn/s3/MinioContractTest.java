package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import dev.cairn.internal.shared.Backends;
import dev.cairn.spi.Backend;
import dev.cairn.spi.StoreUri;
import dev.cairn.support.S3Server;
import dev.cairn.testkit.StorageContract;
import java.io.IOException;
import java.nio.file.Path;
import java.util.Optional;
import java.util.UUID;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;

@Tag("external")
class MinioContractTest extends StorageContract {
  private static Optional<S3Server> server = Optional.empty();

  @BeforeAll
  static void start(@TempDir Path data) throws IOException {
    server = S3Server.minio(data);
    assertThat(server.isPresent() || !Boolean.getBoolean("cairn.test.requireMinio"))
        .as("Docker runs, or minio is on the PATH")
        .isTrue();
    assumeTrue(server.isPresent(), "Needs Docker, or minio on the PATH");
  }

  @AfterAll
  static void stop() throws IOException {
    if (server.isPresent()) {
      server.get().close();
    }
  }

  @Override
  protected Backend newBackend() throws IOException {
    return Backends.open(StoreUri.parse(server.orElseThrow().uri(UUID.randomUUID().toString())));
  }
}
