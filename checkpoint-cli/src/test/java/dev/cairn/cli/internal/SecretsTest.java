package dev.cairn.cli.internal;

import static dev.cairn.cli.internal.Commands.cairn;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.config.StoreConfig;
import dev.cairn.support.S3Server;
import dev.cairn.tensors.TensorExport;
import dev.cairn.tensors.Tensors;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** A credential in the wrong place reaches no message and no path. */
class SecretsTest {
  private static final String SECRET = "hunter2";
  private static final String NOWHERE = "?endpoint=http://127.0.0.1:1/none&attempts=1";
  private static final String URI =
      "s3://bucket/exp" + NOWHERE + "&region=r&access_key=a&secret_key=" + SECRET;

  @TempDir Path source;
  @TempDir Path store;
  @TempDir Path directory;

  @BeforeEach
  void put() throws IOException {
    Files.writeString(source.resolve("state"), "state");
    cairn(0, "put", source, store, "--id", "a");
  }

  @Test
  void theCommandRefusesOneInAnyPlace() {
    for (List<Object> arguments :
        List.<List<Object>>of(
            List.of("ls", URI),
            List.of("put", URI, store),
            List.of("cp", store, URI, directory.resolve("a")),
            List.of("rm", store, URI),
            List.of("get", store, "a", directory.resolve(URI)),
            List.of("put", source, store, "--label", "from=" + URI),
            List.of(URI, "ls", "--verbose"))) {
      Commands.Result result = cairn(2, arguments.toArray());
      assertThat(result.out() + result.err())
          .doesNotContain(SECRET)
          .contains("AWS_SECRET_ACCESS_KEY", "configuration file");
    }
    assertThat(directory).isEmptyDirectory();
  }

  @ParameterizedTest
  @CsvSource({
    "az://box" + NOWHERE + "&account_key=hunter2, AZURE_STORAGE_KEY",
    "az://box" + NOWHERE + "&sas_token=sig=hunter2, AZURE_STORAGE_SAS_TOKEN",
    "az://box" + NOWHERE + "&connection_string=AccountKey=hunter2, AZURE_STORAGE_CONNECTION_STRING",
    "s3://name:hunter2@bucket/exp, AWS_SECRET_ACCESS_KEY",
    "--secret-key=hunter2, AWS_SECRET_ACCESS_KEY",
    "AWS_SECRET_ACCESS_KEY=hunter2, ~/.aws/credentials"
  })
  void theRefusalNamesTheVariable(String argument, String variable) {
    assertThat(cairn(2, "rm", store, argument).err())
        .contains("Argument 3", variable)
        .doesNotContain(SECRET);
  }

  @Test
  void theLibraryRepeatsNone() throws IOException {
    Path path = directory.resolve(URI);
    try (StorageManager storage = StorageManager.open(store.toString())) {
      for (ThrowingCallable slip :
          List.<ThrowingCallable>of(
              () -> storage.checkpoint(URI),
              () -> storage.delete(URI),
              () -> storage.storePath(URI),
              () -> storage.store(path),
              () -> storage.checkpoint("a").restoreTo(path),
              () -> storage.checkpoint("a").newChannel(URI),
              () -> Run.builder(storage, URI).build(),
              () -> StoreConfig.read(path),
              () -> Tensors.of(path),
              () -> TensorExport.of(storage.checkpoint("a")).writeTo(path),
              () -> StorageManager.open(path.toString()),
              () -> StorageManager.open(URI.replace("&secret_key", "?secret_key")),
              () ->
                  StorageManager.open(
                      "s3://bucket/exp&secret_key="
                          + SECRET
                          + NOWHERE
                          + "&region=r&access_key=a&secret_key=b"))) {
        Throwable refusal = catchThrowable(slip);
        assertThat(refusal).isNotNull();
        StringWriter trace = new StringWriter();
        refusal.printStackTrace(new PrintWriter(trace));
        assertThat(trace.toString()).doesNotContain(SECRET);
      }
    }
    assertThat(directory).isEmptyDirectory();
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "note=the secret_key is in the vault",
        "tokenizer=bpe",
        "model=models:/llm:v1@champion",
        "data=https://127.0.0.1/set?max_token=5",
        "pad_token=<pad>",
        "data=https://127.0.0.1:8080/set?max_tokens=5&owner=me@example.org",
        "image=docker://ubuntu:24.04@sha256:1f3a",
        "code=ssh://git@example.org/repo",
        "data=az://box@account/set"
      })
  void whatOnlyResemblesOneIsStored(String label) {
    cairn(0, "put", source, store, "--id", "b", "--label", label);
    assertThat(cairn(0, "show", store, "b").out()).contains(label.split("=", 2)[1]);
  }

  @Test
  void aFileAndAProgramMayHoldOne() throws Exception {
    try (S3Server s3 = S3Server.s3proxy();
        StorageManager storage = StorageManager.open(s3.uri("exp"))) {
      Path file =
          Files.writeString(
              directory.resolve("store.yaml"), "checkpoint_storage: " + s3.uri("exp"));
      cairn(0, "cp", store, "a", file);
      assertThat(storage.list()).hasSize(1);
    }
  }
}
