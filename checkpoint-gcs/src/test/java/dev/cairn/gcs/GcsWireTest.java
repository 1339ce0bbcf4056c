package dev.cairn.gcs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.google.auth.oauth2.UserCredentials;
import com.google.cloud.NoCredentials;
import com.google.cloud.storage.HttpStorageOptions;
import com.google.cloud.storage.Storage;
import dev.cairn.Finding;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.spi.Backend;
import dev.cairn.support.GcsServer;
import dev.cairn.support.Server;
import dev.cairn.support.Wire;
import dev.cairn.support.Wire.Break;
import dev.cairn.support.WireCases;
import dev.cairn.testkit.Blobs;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import org.assertj.core.api.ThrowableAssert;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

@Tag("large")
class GcsWireTest extends WireCases {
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
  protected Server server() {
    return server;
  }

  @Override
  protected Wire.Reply error(int status, String code) {
    return new Wire.Reply(
        status,
        "Content-Type: application/json\r\n",
        "{\"error\": {\"code\": " + status + ", \"message\": \"" + code + "\"}}");
  }

  @Override
  protected boolean isUploadOf(Wire.Request request, String name) {
    return request.is("POST", "uploadtype=multipart") && request.is("POST", name);
  }

  @Override
  protected boolean isPart(Wire.Request request) {
    return isUploadOf(request, ".cairn-part-");
  }

  @Override
  protected boolean isCompletion(Wire.Request request) {
    return request.is("POST", "/compose");
  }

  private static Storage client() {
    return HttpStorageOptions.newBuilder()
        .setHost(server.endpoint().toString())
        .setProjectId("test")
        .setCredentials(NoCredentials.getInstance())
        .build()
        .getService();
  }

  @Test
  void morePartsThanOneComposeTakesAreJoinedInStages() throws IOException {
    roundTrip(open("&part_size=256KiB"), LARGE);
    assertThat(wire.requests()).filteredOn(head -> head.contains("/compose")).hasSize(4);
    try (Backend backend = backend("")) {
      assertThat(Blobs.keys(backend, "")).hasSize(2);
    }
  }

  @Test
  void aResumableUploadGoesOnAfterFaultsAndNeverPublishesHalfAFile() throws IOException {
    StorageManager storage = open("&composite=false");
    try (StoreScope scope = storage.storePath()) {
      scope.newChannel("abandoned").write(ByteBuffer.wrap(LARGE));
    }
    assertNothingIsLeft();
    assertThat(wire.requests())
        .noneMatch(head -> head.matches("(?s).*content-range: [^\r]*/[0-9].*"));

    wire.inject(1, request -> request.is("PUT", "content-range: bytes 0-"), Break.LOSE_REPLY);
    wire.inject(
        1, request -> request.is("PUT", "content-range: bytes 8388608-"), error(503, "Busy"));
    roundTrip(storage, LARGE);
    assertThat(wire.isSpent()).isTrue();
    assertThat(wire.requests()).noneMatch(head -> head.contains("/compose"));

    wire.inject(1, request -> request.is("PUT", "content-range: bytes 0-"), Break.FLIP_BIT);
    assertThatThrownBy(() -> roundTrip(storage, LARGE))
        .isInstanceOf(IOException.class)
        .hasMessageContaining("match calculated CRC32C");
    assertThat(storage.list()).hasSize(1);
  }

  @Test
  void aResumableUploadKeepsToTheSameLimits() throws IOException {
    Backend counted = answered("&composite=false&attempts=3");
    Backend timed = answered("&composite=false&retry_for=500ms");
    wire.inject(Integer.MAX_VALUE, request -> request.is("PUT", ""), error(503, "Busy"));
    // One more request opens the session.
    assertThat(triesOf(() -> put(counted, "blob", LARGE), "blob", "503")).isEqualTo(1 + 3);
    assertThatThrownBy(() -> put(timed, "blob", LARGE)).hasMessageContainingAll("blob", "503");
    wire.heal();

    wire.freeze(request -> request.is("PUT", ""));
    Backend frozen = answered("&composite=false&retry_for=1s&timeout=2s&part_size=16MiB");
    assertThatThrownBy(() -> put(frozen, "blob", LARGE))
        .hasMessageContainingAll("blob", "timed out, with no answer");
    wire.heal();
    assertNothingIsLeft();
  }

  @Test
  void oneKeyThatCannotBeDeletedIsReported() throws IOException {
    StorageManager storage = open("");
    try (StoreScope scope = storage.storePath("a")) {
      scope.write("one", SMALL).write("two", SMALL).commit();
    }
    wire.inject(1, request -> request.is("DELETE", "/two"), error(403, "Held"));
    assertThatThrownBy(() -> storage.delete("a")).hasMessageContainingAll("a/files/two", "Held");
    assertThat(storage.delete("a")).isTrue();
    assertNothingIsLeft();
  }

  @Test
  void theCallersClientIsUsedWithTheChosenClassAndKey() throws IOException {
    Storage client = client();
    try (StorageManager storage =
        GcsStorageManager.builder(Server.BUCKET, "own")
            .client(client)
            .storageClass("nearline")
            .kmsKey("projects/p/key")
            .build()) {
      roundTrip(storage, LARGE);
    }
    assertThat(client.list(Server.BUCKET, Storage.BlobListOption.prefix("own/")).iterateAll())
        .extracting(blob -> blob.getStorageClass() + " " + blob.getKmsKeyName())
        .containsExactly("NEARLINE projects/p/key", "STANDARD projects/p/key");
  }

  @Override
  protected boolean isCopy(Wire.Request request) {
    return request.is("POST", "/rewriteto/");
  }

  @Test
  void aCopyThatTakesSeveralCallsGetsTheChosenClassAndKey() throws IOException {
    StorageManager storage = open("&storage_class=nearline&kms_key=projects/p/key");
    storage.checkpoint(reuse(storage, roundTrip(storage, LARGE))).verify();
    assertThat(wire.requests())
        .filteredOn(head -> head.contains("/rewriteto/"))
        .hasSize(2)
        .allMatch(head -> head.contains("destinationkmskeyname=projects/p/key"));
  }

  @Test
  void foldersGoWithTheirLastObjectAndAFlatBucketIsAskedOnce() throws IOException {
    try (GcsServer lake = new GcsServer();
        StorageManager storage = StorageManager.open(lake.uri("root"));
        StoreScope scope = storage.storePath("a")) {
      // The mark is there already, and the next object makes its folders too.
      Set<String> folders = lake.hierarchicalNamespace();
      scope.write("sub/deep/one", SMALL).write("two", SMALL).commit();
      String other = roundTrip(storage, SMALL);
      assertThat(folders).contains("root/a/files/sub/deep/");
      storage.delete("a");
      assertThat(folders).containsOnly("root/", "root/" + other + "/", "root/" + other + "/files/");
    }
    StorageManager flat = open("");
    flat.delete(roundTrip(flat, SMALL));
    assertThat(wire.requests()).filteredOn(head -> head.contains("/folders/")).hasSize(1);
  }

  @Test
  void aRetentionPolicyIsNamedAndGetsNoTemporaryParts() throws IOException {
    try (GcsServer locked = new GcsServer();
        StorageManager storage = StorageManager.open(locked.uri("root"))) {
      locked.retentionPolicy();
      String id = roundTrip(storage, LARGE);
      assertThatThrownBy(() -> storage.delete(id))
          .hasMessageContaining("a retention policy or a hold keeps it")
          .hasMessageNotContaining("objectUser");
      assertThat(storage.diagnose()).asString().contains("a retention policy or a hold keeps it");
      storage.pin(id);
    }
  }

  @Test
  void anExpiredLoginIsNamedAndNotTriedAgain() throws IOException {
    wire.inject(
        Integer.MAX_VALUE,
        request -> request.is("POST", "/token"),
        new Wire.Reply(
            400, "Content-Type: application/json\r\n", "{\"error\": \"invalid_grant\"}"));
    UserCredentials expired =
        UserCredentials.newBuilder()
            .setClientId("id")
            .setClientSecret("hidden")
            .setRefreshToken("hidden")
            .setTokenServerUri(wire.endpoint().resolve("/token"))
            .build();
    Storage client = client().getOptions().toBuilder().setCredentials(expired).build().getService();
    try (Backend backend =
        GcsStorageManager.builder(Server.BUCKET, "login").client(client).buildBackend()) {
      for (ThrowableAssert.ThrowingCallable request :
          List.<ThrowableAssert.ThrowingCallable>of(
              () -> backend.children(""),
              () -> Blobs.read(backend, "a"),
              () -> backend.delete(List.of("a")))) {
        assertThatThrownBy(request)
            .hasMessageContaining("gcloud auth application-default login")
            .hasMessageNotContainingAny("network", "hidden");
      }
    }
    assertThat(wire.requests()).hasSize(3);
  }

  @Test
  void theServerDeletesThePartsThatItHasComposed() throws IOException {
    roundTrip(open(""), LARGE);
    assertThat(wire.requests()).noneMatch(head -> head.matches("(?s)delete [^\\n]*cairn-part.*"));
  }

  @Test
  void aColdBucketGetsNoTemporaryPartsAndTheDiagnosisNamesItsCosts() throws IOException {
    try (GcsServer cold = new GcsServer();
        Wire seen = new Wire(cold.endpoint(), Duration.ZERO);
        StorageManager storage = StorageManager.open(cold.uri("root", seen.endpoint()))) {
      cold.defaultClass("COLDLINE");
      roundTrip(storage, LARGE);
      assertThat(seen.requests()).noneMatch(head -> head.contains("/compose"));
      assertThat(storage.diagnose())
          .allMatch(Finding::passed)
          .asString()
          .contains("soft delete keeps", "7d", "COLDLINE");
    }
  }
}
