package dev.cairn.azure;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.azure.storage.blob.BlobContainerClient;
import com.azure.storage.blob.models.BlobListDetails;
import com.azure.storage.blob.models.ListBlobsOptions;
import dev.cairn.Checkpoint;
import dev.cairn.Finding;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobWriter;
import dev.cairn.support.Azurite;
import dev.cairn.support.Server;
import dev.cairn.support.Wire;
import dev.cairn.support.WireCases;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.URLEncoder;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import org.assertj.core.api.ThrowableAssert;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("external")
class AzureWireTest extends WireCases {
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
  protected Server server() {
    return server;
  }

  @Override
  protected Wire.Reply error(int status, String code) {
    return new Wire.Reply(
        status,
        "x-ms-error-code: " + code + "\r\nContent-Type: application/xml\r\n",
        "<Error><Code>" + code + "</Code><Message>Injected</Message></Error>");
  }

  @Override
  protected boolean isUploadOf(Wire.Request request, String name) {
    return request.is("PUT", name);
  }

  @Override
  protected boolean isPart(Wire.Request request) {
    return request.is("PUT", "blockid=");
  }

  @Override
  protected boolean isCompletion(Wire.Request request) {
    return request.is("PUT", "comp=blocklist");
  }

  @Override
  protected boolean isCopy(Wire.Request request) {
    return request.is("PUT", "x-ms-copy-source:");
  }

  private static StorageManager withToken(String token) throws IOException {
    return StorageManager.open(
        "abfss://bucket@cairn.dfs.core.windows.net/sas?endpoint="
            + server.endpoint()
            + "/cairn&sas_token="
            + URLEncoder.encode(token, UTF_8));
  }

  @Test
  void everySpellingNamesOneRoot() throws IOException {
    try (StorageManager token = withToken("?" + Azurite.sasToken("rwdlc"));
        StorageManager text =
            StorageManager.open("az://bucket/sas?connection_string=" + server.connectionString())) {
      assertThat(token.location()).isEqualTo(text.location()).isEqualTo("az://bucket@cairn/sas");
      assertThat(text.checkpoint(reuse(token, roundTrip(token, LARGE))).readAllBytes("file"))
          .isEqualTo(LARGE);
    }
  }

  @Test
  void aTokenInAConnectionStringAlsoOpensTheSourceOfACopy() throws IOException {
    String connection =
        "BlobEndpoint="
            + wire.endpoint()
            + "/cairn;SharedAccessSignature="
            + Azurite.sasToken("rwdlc");
    try (StorageManager storage =
        StorageManager.open(
            "az://bucket/text?connection_string=" + URLEncoder.encode(connection, UTF_8))) {
      reuse(storage, roundTrip(storage, SMALL));
    }
    assertThat(wire.requests())
        .anyMatch(head -> head.matches("(?s).*x-ms-copy-source: [^\n]*sig=.*"));
  }

  @Test
  void theDiagnosisLearnsOfVersionsAndSoftDeleteFromItsOwnBlobs() throws IOException {
    wire.inject(
        1,
        request -> request.is("PUT", "race-0"),
        new Wire.Reply(
            201, "x-ms-version-id: 2026\r\nx-ms-request-server-encrypted: true\r\n", ""));
    wire.inject(
        1,
        request -> request.is("DELETE", "/small"),
        new Wire.Reply(202, "x-ms-delete-type-permanent: false\r\n", ""));
    assertThat(open("").diagnose()).asString().contains("has versioning", "soft delete keeps");
    assertThat(wire.requests()).noneMatch(head -> head.contains("restype=service"));
  }

  @Test
  void anImmutableContainerIsNamed() throws IOException {
    wire.inject(
        Integer.MAX_VALUE,
        request -> request.is("DELETE", ""),
        error(409, "BlobImmutableDueToPolicy"));
    StorageManager storage = open("");
    String id = roundTrip(storage, SMALL);
    assertThatThrownBy(() -> storage.delete(id))
        .hasMessageContainingAll("stays as it is", "immutability policy");
    storage.pin(id);
  }

  @Test
  void anEmptyBlobWithTheNameOfADirectoryIsNeitherCopiedNorImported() throws IOException {
    String uuid = UUID.randomUUID().toString();
    StorageManager storage = open("");
    String id = roundTrip(storage, SMALL);
    try (Backend backend = backend("");
        StorageManager copies = StorageManager.of(new InMemoryBackend())) {
      for (String key :
          List.of(uuid + "/sub", uuid + "/empty", id + "/files", id + "/notes", id + "/more")) {
        Blobs.put(backend, key, new byte[0]);
      }
      Blobs.put(backend, uuid + "/sub/w", SMALL);
      Blobs.put(backend, id + "/more/w", SMALL);

      assertThat(copies.importDetermined(storage))
          .singleElement()
          .satisfies(
              imported ->
                  assertThat(imported.resources()).containsOnlyKeys("sub/", "sub/w", "empty"));
    }
    InMemoryBackend target = new InMemoryBackend();
    try (StorageManager copies = StorageManager.of(target)) {
      copies.copy(storage.checkpoint(id));
      assertThat(Blobs.keys(target, id + "/"))
          .containsOnly(id + "/manifest.json", id + "/files/file", id + "/more/w");
    }
  }

  @Test
  void noFailureShowsASecret() {
    String token = Azurite.sasToken("rl");
    for (ThrowableAssert.ThrowingCallable failing :
        List.<ThrowableAssert.ThrowingCallable>of(
            () -> withToken(token).storePath(),
            () -> withToken(token + "x").list(),
            () ->
                StorageManager.open(
                    "az://bucket?connection_string=AccountKey=" + Azurite.KEY + ";nonsense"),
            () -> StorageManager.open(server.uri("x").replace("/cairn&", "&")),
            () ->
                StorageManager.open(
                    "az://bucket@other?connection_string=" + server.connectionString()),
            () ->
                StorageManager.open(
                    "az://bucket?endpoint=" + server.endpoint() + "/cairn?" + token),
            () -> StorageManager.open(server.uri("x") + "!").list())) {
      StringWriter trace = new StringWriter();
      catchThrowable(failing).printStackTrace(new PrintWriter(trace));
      assertThat(trace.toString())
          .contains("bucket")
          .doesNotContain(Azurite.KEY, token.substring(token.indexOf("sig=")));
    }
  }

  @Test
  void aFailedUploadLeavesNoBlocks() throws IOException {
    try (Backend backend = backend("");
        BlobWriter writer = backend.write("abandoned", -1)) {
      writer.write(ByteBuffer.wrap(LARGE));
    }
    ListBlobsOptions uncommitted =
        new ListBlobsOptions().setDetails(new BlobListDetails().setRetrieveUncommittedBlobs(true));
    assertThat(HierarchicalNamespace.client(server).buildClient().listBlobs(uncommitted, null))
        .noneMatch(blob -> blob.getName().endsWith("/abandoned"));
  }

  @Test
  void directoriesThatOutliveTheirFilesAreNeitherListedNorLeft() throws IOException {
    BlobContainerClient plain = HierarchicalNamespace.client(server).buildClient();
    BlobContainerClient client =
        HierarchicalNamespace.client(server)
            .addPolicy(new HierarchicalNamespace(plain))
            .buildClient();
    try (StorageManager storage = AzureStorageManager.builder(client, "lake").build();
        Run run = Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build()) {
      for (int step = 0; step < 3; step++) {
        run.save(step, draft -> draft.write("a/b/file", SMALL));
      }
      String last = run.resume(Checkpoint::metadata).orElseThrow().storageId();
      assertThat(plain.getBlobClient("lake/" + last + "/files/a").exists()).isTrue();
      assertThat(storage.verifyAll()).singleElement().matches(Finding::passed);
      assertThat(storage.planCleanUp(Duration.ZERO).items()).isEmpty();
      // This is what a kill in the middle of a delete leaves.
      plain.getBlobClient("lake/" + last + "/files/a/b/file").delete();
      storage.delete(last);
      assertThat(plain.listBlobs(new ListBlobsOptions().setPrefix("lake/job-"), null)).isEmpty();
    }
  }
}
