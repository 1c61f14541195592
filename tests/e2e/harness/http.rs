//! Plain HTTP calls, as a script would make them.

use reqwest::{Method, header::HeaderMap};
use serde_json::Value;

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {}", self.text))
    }
}

/// `route` is a method and a URL.
pub fn http(route: &str, headers: &[(&str, &str)], body: impl ToString) -> Answer {
    let (method, url) = route.split_once(' ').unwrap();
    let request = ::api::http_client().unwrap().request(method.parse::<Method>().unwrap(), url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    super::block_on(async {
        let response = request.body(body.to_string()).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Answer { status, headers, text: response.text().await.unwrap() }
    })
}
