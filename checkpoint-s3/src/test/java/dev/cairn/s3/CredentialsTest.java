package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.StorageManager;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import dev.cairn.support.Wire;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import software.amazon.awssdk.auth.credentials.AwsCredentialsProvider;
import software.amazon.awssdk.auth.credentials.ProcessCredentialsProvider;

/** The SDK's default chain, in a process of its own with a home of its own. */
@Tag("large")
class CredentialsTest {
  @TempDir Path home;

  public static void main(String[] args) {
    try (StorageManager storage = StorageManager.open(args[0])) {
      storage.list();
    } catch (IOException e) {
      System.out.println(e.getMessage());
    }
  }

  private String failureWith(String profile) throws IOException {
    Files.writeString(
        Files.createDirectories(home.resolve(".aws")).resolve("config"), "[default]\n" + profile);
    String nowhere = "http://127.0.0.1:" + Child.freePort();
    return listAlone(
        "s3://bucket?attempts=1", "AWS_REGION=us-east-1", "AWS_ENDPOINT_URL=" + nowhere);
  }

  /** Lists the store with only these settings, and returns the message of its failure, if any. */
  private String listAlone(String store, String... variables) throws IOException {
    List<String> alone =
        new ArrayList<>(List.of("env", "-i", "HOME=" + home, "AWS_EC2_METADATA_DISABLED=true"));
    alone.addAll(List.of(variables));
    return Child.run(
        Child.under(
            alone, Child.java(CredentialsTest.class, List.of("-Duser.home=" + home), store)));
  }

  /** Every request runs the process, which fails twice in a row and later three times. */
  @Test
  void aProcessThatFailsAtARefreshIsAnOutageLikeAnyOther() throws Exception {
    Path script =
        Files.writeString(
            home.resolve("credentials.sh"),
            """
            echo >>"$0.calls"
            case $(wc -l <"$0.calls") in 2|3) exit 1;; 5|6|7) exit 1;; esac
            echo '{"Version": 1, "AccessKeyId": "%s", "SecretAccessKey": "%s"}'
            """
                .formatted(S3Server.ACCESS_KEY, S3Server.SECRET_KEY));
    AwsCredentialsProvider fresh =
        () -> {
          try (var process =
              ProcessCredentialsProvider.builder()
                  .command(List.of("sh", script.toString()))
                  .build()) {
            return process.resolveCredentials();
          }
        };
    try (S3Server server = S3Server.s3proxy();
        StorageManager storage =
            S3StorageManager.builder(Server.BUCKET, "a")
                .endpoint(server.endpoint())
                .credentials(fresh)
                .attempts(3)
                .build()) {
      assertThat(storage.list()).isEmpty();
      assertThat(storage.list()).isEmpty();
      assertThatThrownBy(storage::list)
          .isInstanceOf(IOException.class)
          .hasMessageContainingAll("credentials could not be loaded", "process");
    }
  }

  @Test
  void anEndpointOfCredentialsThatIsBusyIsAskedAgain() throws Exception {
    try (S3Server server = S3Server.s3proxy();
        Wire endpoint = new Wire(server.endpoint(), Duration.ZERO)) {
      String good =
          "{\"AccessKeyId\": \"%s\", \"SecretAccessKey\": \"%s\", \"Expiration\": \"2099-01-01T00:00:00Z\"}"
              .formatted(S3Server.ACCESS_KEY, S3Server.SECRET_KEY);
      // The SDK makes six tries of its own.
      endpoint
          .inject(6, request -> true, new Wire.Reply(503, "", "{}"))
          .inject(1, request -> true, new Wire.Reply(200, "", good));
      String store = "s3://%s?attempts=8&endpoint=%s".formatted(Server.BUCKET, server.endpoint());
      assertThat(listAlone(store, "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + endpoint.endpoint()))
          .isEmpty();
      assertThat(endpoint.isSpent()).isTrue();
    }
  }

  @Test
  void onlyTheAbsenceOfCredentialsIsCalledThat() throws IOException {
    assertThat(failureWith("")).contains("no AWS credentials were found");
  }

  @Test
  void anExpiredSingleSignOnIsNamed() throws Exception {
    String start = "https://127.0.0.1/start";
    String name =
        HexFormat.of()
            .formatHex(
                MessageDigest.getInstance("SHA-1").digest(start.getBytes(StandardCharsets.UTF_8)));
    Files.writeString(
        Files.createDirectories(home.resolve(".aws/sso/cache")).resolve(name + ".json"),
        "{\"accessToken\": \"secret\", \"expiresAt\": \"2020-01-01T00:00:00Z\"}");
    assertThat(
            failureWith(
                "sso_start_url="
                    + start
                    + "\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r\n"))
        .contains("could not be loaded", "SSO session")
        .doesNotContain("secret")
        .hasLineCount(1);
  }

  @Test
  void aProfileOfAwsLoginGetsAsFarAsItsToken() throws IOException {
    assertThat(failureWith("login_session=arn:aws:iam::1:user/a\n"))
        .contains("could not be loaded")
        .containsIgnoringCase("token")
        .doesNotContain("class path");
  }
}
